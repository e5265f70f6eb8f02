import numpy as np
import onnxruntime
import pytest
from judges import LAYERS, randomise, stacked

import bptt


def exported(model, tmp_path):
    bptt.onnx.export(model, tmp_path / "model.onnx")
    return onnxruntime.InferenceSession(tmp_path / "model.onnx")


def run(runtime, x, lengths, state):
    names = [given.name for given in runtime.get_inputs()]
    return runtime.run(None, dict(zip(names, [x, np.int32(lengths), *state], strict=True)))


@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}, {"bias": False}])
@pytest.mark.parametrize("kind", LAYERS)
def test_one_file_runs_any_batch_length_and_ragged_rows(kind, options, tmp_path):
    rng = np.random.default_rng(0)
    layer = randomise(LAYERS[kind](3, 5, **options), rng)
    runtime = exported(layer, tmp_path)
    for time, lengths in [(1, [1]), (9, [9, 9]), (7, [3, 0, 7, 1]), (4, [2, 1]), (3, [0, 0])]:
        x = rng.normal(size=(len(lengths), time, 3)).astype("float32")
        shape = layer.cell.states, layer.num_layers * layer.directions, len(lengths), 5
        state = tuple(rng.normal(size=shape).astype("float32"))
        y, last = layer(x, state, lengths)
        for got, expected in zip(run(runtime, x, lengths, state), [y, *stacked(last)], strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("pooling", [None, "last", ("mean", "max")])
@pytest.mark.parametrize("encoder", [bptt.Embedding(7, 3), bptt.Linear(2, 3), None])
def test_network_gives_our_outputs(encoder, pooling, tmp_path):
    rng, lengths = np.random.default_rng(0), [3, 0, 6]
    layer = bptt.GRU(3, 5, bidirectional=True)
    net = randomise(bptt.Network(layer, 4, encoder=encoder, pooling=pooling), rng)
    x = rng.normal(size=(3, 6, 2 if encoder else 3)).astype("float32")
    x = rng.integers(7, size=(3, 6)) if isinstance(encoder, bptt.Embedding) else x
    z, _ = run(exported(net, tmp_path), x, lengths, np.zeros((1, 2, 3, 5), "float32"))
    np.testing.assert_allclose(z, net(x, lengths=lengths)[0], atol=1e-5)


def test_a_cell_that_onnx_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match=r"'RNN' with leak=0\.5"):
        bptt.onnx.export(bptt.RNN(2, 3, leak=0.5), tmp_path / "model.onnx")
    gru = bptt.cells.GRU_CELL
    own = bptt.Cell(gru.forward, gru.backward, (0, 1, 2), (1, 2, 3), 1, name="shuffled")
    with pytest.raises(ValueError, match="shuffled"):
        bptt.onnx.export(bptt.Recurrent(own, 2, 3), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
