"""Write your own training loop: a GRU learns to predict the next value of a sine wave."""

import numpy as np

import bptt

rng = np.random.default_rng(0)
net = bptt.Network(bptt.GRU(1, 32, seed=0), outputs=1, loss="mse")
optimizer = bptt.AdamW(net, rate=bptt.warmup_cosine(1e-2, steps=300), clip=1.0)

for update in range(301):
    wave = np.sin(rng.uniform(0, 7, (16, 1, 1)) + 0.3 * np.arange(41)[:, None])
    loss, grads = net.gradients(wave[:, :-1], wave[:, 1:])  # Summed over rows and steps.
    optimizer.step(grads, scale=1 / (16 * 40))
    if update % 100 == 0:
        print(f"update {update}: mean squared error {loss / (16 * 40):.4f}")
