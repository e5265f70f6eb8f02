"""The adding problem: of 600 random numbers, two are marked, and the answer is their sum.

Always guessing 1 gives a mean squared error of 1/6. To do better, the gradient has to travel
hundreds of steps back, which a GRU learns to allow and Elman's network does not.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import bptt
from bptt.gradients.jacobians import Jacobians

STEPS, HIDDEN, UPDATES, ROWS = 600, 32, 3000, 32
TEST_SEED = 2**32  # Training uses the seeds below UPDATES.


def problems(seed, rows=ROWS):
    """Each step is (number, mark). The two marks fall anywhere."""
    rng = np.random.default_rng(seed)
    x = np.zeros((rows, STEPS, 2), np.float32)
    x[:, :, 0] = rng.random((rows, STEPS))
    for row in x:
        row[rng.choice(STEPS, 2, replace=False), 1] = 1
    return bptt.Batch(x, x.prod(axis=2).sum(axis=1))


def gradient_reaching_back(net, batch):
    """The mean norm of dL/dh at 0, 1, 2, ... steps before the loss, as a share of the first."""
    y, _, tape = net.layer.forward(batch.x)
    dy = net.score(y, net.checked(batch))[1]
    jacobians, dh, norms = Jacobians(tape), dy[:, -1, None].astype(float), []
    for t in reversed(range(STEPS)):
        norms.append(np.linalg.norm(dh, axis=2).mean())
        dh = jacobians.pull(t, dh)[1]  # dL/dh_{t-1} = dL/dh_t J_t
    return np.array(norms) / norms[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", default="adding.png", help="where to save the plot")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    test, probe = problems(TEST_SEED, 1000), problems(TEST_SEED)
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    curves, reach = figure.subplots(1, 2)
    for name, layer_type, color in [("Elman", bptt.RNN, "C1"), ("GRU", bptt.GRU, "C0")]:
        net = bptt.Network(layer_type(2, HIDDEN, seed=options.seed), 1, "mse", pooling="last")
        reach.plot(gradient_reaching_back(net, probe), ":", c=color, label=f"{name}, untrained")
        optimizer = bptt.AdamW(net, bptt.warmup_cosine(0.02, UPDATES), decay=0, clip=1.0)
        history = bptt.train(net, problems, UPDATES, optimizer, run=bptt.Run(progress=True))
        shares = gradient_reaching_back(net, probe)
        reach.plot(shares, c=color, label=f"{name}, trained")
        curves.plot(history.updates, history.losses, c=color, label=name, linewidth=1)
        print(
            f"{name:6} test error {net.loss(test.x, test.targets) / len(test.x):.2e}, "
            f"share of the gradient that reaches 300 steps back {shares[300]:.1e}"
        )
    curves.set(yscale="log", xlabel="update", title="Mean squared error")
    reach.set(yscale="log", ylim=(1e-12, 1e3), xlabel="steps before the loss")
    reach.set_title("Norm of dL/dh, as a share of the last step's")
    for axes in (curves, reach):
        axes.legend(frameon=False)
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
