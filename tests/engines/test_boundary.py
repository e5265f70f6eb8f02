"""The kernels take raw addresses. Whatever an array's layout, the answer must be the same."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import assert_close, by_bptt, problem, randomise

import bptt
from bptt.engines import get_engine
from bptt.nn.lookup import Lookup


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


def in_records(array):
    """Strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    return np.broadcast_to(array, array.shape)


LAYOUTS = {
    "plain": np.array,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "rows apart": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "rows reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "misaligned": misaligned,
    "records": in_records,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "wider": lambda a: a.astype({"f": np.float64, "i": np.uint64, "b": bool}[a.dtype.kind]),
    "masked": np.ma.array,
}
layouts = st.lists(st.sampled_from(list(LAYOUTS)), min_size=8, max_size=8)


def laid_out(arrays, names):
    return {k: LAYOUTS[name](a) for (k, a), name in zip(arrays.items(), names, strict=False)}


@given(names=layouts, batch=st.integers(0, 5), time=st.integers(0, 5), hidden=st.integers(1, 35))
def test_layer_takes_any_layout(names, batch, time, hidden):
    rng = np.random.default_rng(0)
    layer = randomise(bptt.LSTM(17, hidden, bidirectional=True), rng)
    arrays = problem(layer, batch, time, rng)
    arrays |= {
        "lengths": rng.integers(0, time + 1, batch),
        "resets": rng.random((batch, time)) < 0.2,
    }
    expected = by_bptt(layer, **arrays)
    layer.load_state_dict(laid_out(layer.state_dict(), names))
    assert_close(by_bptt(layer, **laid_out(arrays, names)), expected, 0)


@given(names=layouts, batch=st.integers(0, 9), time=st.integers(0, 5), tokens=st.booleans())
def test_network_and_optimiser_take_any_layout(names, batch, time, tokens):
    results = []
    for chosen in (["plain"] * 8, names):
        rng = np.random.default_rng(0)
        encoder = bptt.Embedding(3, 4) if tokens else bptt.Linear(19, 4)
        net = randomise(bptt.Network(bptt.GRU(4, 18), 5, encoder=encoder), rng)
        arrays = {
            "x": rng.integers(3, size=(batch, time))
            if tokens
            else rng.random((batch, time, 19), "f"),
            "targets": rng.integers(5, size=(batch, time)),
            "weights": rng.random((batch, time), "f"),
        }
        loss, grads = net.gradients(**laid_out(arrays, chosen))
        bptt.AdamW(net, clip=1.0).step(laid_out(grads, chosen))
        results.append(grads | net.state_dict() | {"loss": loss})
    assert_close(*results, 1e-6)


@given(names=layouts, sizes=st.tuples(*[st.integers(0, 70)] * 3))
def test_linear_and_step_take_any_layout(names, sizes):
    rng, (rows, inputs, outputs) = np.random.default_rng(0), sizes
    linear = randomise(bptt.Linear(inputs + 1, outputs + 1), rng)
    layer = bptt.GRU(inputs + 1, outputs + 1)
    arrays = {"x": rng.random((rows, inputs + 1), "f"), "dz": rng.random((rows, outputs + 1), "f")}
    x, dz = laid_out(arrays, names).values()
    z, tape = linear.forward(x)
    grads, w = linear.backward(tape, dz), linear.state_dict()
    got = {"z": z, "dx": grads.x, **grads.weights, "y": layer.step(x, dz[None])[0]}
    x, dz = arrays.values()
    expected = {"z": x @ w["weight"].T + w["bias"], "dx": dz @ w["weight"], "weight": dz.T @ x}
    expected |= {"bias": dz.sum(0), "y": layer.step(x, dz[None])[0]}
    assert_close(got, expected, 1e-5)


@pytest.mark.parametrize("shape", [(1, 900, 700), (500, 3, 65), (7, 600, 1030), (410, 530, 33)])
@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
def test_large_products_match_numpy(shape, order):
    rng = np.random.default_rng(0)
    a, b = (np.asarray(rng.normal(size=shape[i : i + 2]), order=o) for i, o in enumerate(order))
    np.testing.assert_allclose(get_engine("cpu").matmul(a, b), a @ b, atol=1e-11)


@given(wrong=st.integers(-(2**63), -1) | st.integers(5, 2**63 - 1), rows=st.sampled_from([1, 30]))
def test_numbers_out_of_range_are_refused(wrong, rows):
    net = bptt.Network(bptt.GRU(2, 3), 5, encoder=bptt.Embedding(5, 2))
    good, bad = np.zeros((rows, 4), int), np.full((rows, 4), wrong)
    for call in (
        lambda: net(bad),
        lambda: net.gradients(bad, good),
        lambda: net.gradients(good, bad),
        lambda: net.gradients(good, good, lengths=bad[:, 0]),
        lambda: net.layer(np.zeros((rows, 4, 2)), lengths=bad[:, 0]),
    ):
        with pytest.raises(ValueError, match=f"one is {wrong}"):
            call()


def test_offsets_past_32_bits():
    """Two rows 5 GB apart. Only their own pages are ever touched."""
    x = np.zeros((2, 1_250_000_000), np.float32)[:, :6].reshape(2, 2, 3)
    x[1] = 1
    layer = bptt.GRU(3, 4)
    assert x.strides[0] > 2**32
    np.testing.assert_array_equal(layer(x)[0], layer(x.copy())[0])


def test_ids_changed_after_the_forward_pass_are_checked_again():
    embedding, ids = bptt.Embedding(5, 3), np.zeros((2, 3), np.int64)
    x, tape = embedding.forward(ids)
    ids[:] = 10**9
    with pytest.raises(ValueError, match="one is 1000000000"):
        embedding.backward(tape, x)


@pytest.mark.parametrize("kind", [bptt.Linear, bptt.Embedding, bptt.nn.EmbeddingSum])
def test_the_tape_of_a_larger_module_is_refused(kind):
    y, tape = kind(600, 4).forward(np.full((2, 600), 599))
    with pytest.raises(ValueError, match="must"):
        kind(3, 4).backward(tape, y)


@pytest.mark.parametrize(("inputs", "token"), [(3, 5), (3, -1), (700, 0)])
def test_a_lookup_is_checked_as_any_input_is(inputs, token):
    with pytest.raises(ValueError, match="must"):
        bptt.GRU(inputs, 4)(Lookup(np.ones((5, 3)), np.full((2, 6), token)))


def test_an_embedding_cannot_be_tied_to_a_weight_of_another_shape():
    with pytest.raises(ValueError, match=r"weight \(500, 3\)"):
        bptt.Embedding(500, 3, tied_to=bptt.Linear(3, 2))


@pytest.mark.parametrize("name", ["hidden_size", "input_size", "directions", "cell", "dtype"])
def test_what_fixes_the_kernels_addresses_cannot_be_assigned(name):
    with pytest.raises(AttributeError, match=f"{name} is fixed"):
        setattr(bptt.GRU(3, 4), name, 4000)


@given(rows=st.integers(3, 400), inputs=st.integers(1, 40), outputs=st.integers(1, 150))
def test_a_rows_bits_do_not_depend_on_its_place_in_the_batch(rows, inputs, outputs):
    linear, x = (
        bptt.Linear(inputs, outputs, seed=0),
        np.random.default_rng(0).random((rows, inputs)),
    )
    np.testing.assert_array_equal(linear(x[::-1])[::-1], linear(x))
