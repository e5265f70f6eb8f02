import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from numba.core import event
from processes import python

import bptt
from bptt.cells import LSTM_CELL, record
from bptt.engines.cpu import programs, target

X86 = platform.machine().lower() in ("x86_64", "amd64")
PRODUCT = """
    import numpy as np
    from bptt.engines import get_engine
    print(get_engine("cpu").sum_squares([np.ones(5, "float32")]))
"""


@pytest.mark.skipif(not X86, reason="only x86 has several widths")
@pytest.mark.parametrize(("width", "features"), [(32, "+avx,+avx2,+fma"), (16, "+sse4.1")])
def test_narrower_vectors_give_the_same_gradients(width, features):
    """The other tests use this processor's widest. 16 bytes is also NEON's."""
    if width > target.VECTOR_BYTES:
        pytest.skip("this processor cannot run them")
    code = f"""
        import numpy as np, bptt
        from bptt.engines.cpu import target
        from judges import assert_close, randomise
        assert target.VECTOR_BYTES == {width}
        for batch, hidden in (13, 37), (2, 301):
            found = []
            for engine in "cpu", "reference":
                rng = np.random.default_rng(0)
                net = randomise(bptt.Network(bptt.LSTM(19, hidden, engine=engine), 21), rng)
                x, targets = rng.normal(size=(batch, 9, 19)), rng.integers(21, size=(batch, 9))
                found.append(net.gradients(x, targets, lengths=rng.integers(1, 10, batch))[1])
            assert_close(*found, 5e-5)
    """
    python(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)


def test_a_cell_compiles_to_neon(monkeypatch):
    monkeypatch.setattr("bptt.engines.cpu.vectors.VECTOR_BYTES", 16)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    module = binding.parse_assembly(str(programs.render(record(LSTM_CELL.forward, 4, 2), 2, 4)))
    assert any(
        "fmla" in line and ".4s" in line for line in machine.emit_assembly(module).split("\n")
    )


def test_a_new_shape_or_cell_compiles_no_kernel():
    def one_pass(layer, batch, time):
        y, _, tape = layer.forward(np.ones((batch, time, layer.input_size)))
        layer.backward(tape, y)

    one_pass(bptt.LSTM(64, 64), 32, 50)
    with event.install_recorder("numba:compile") as recorder:
        one_pass(bptt.GRU(3, 301, 2, True), 1, 77)
        one_pass(bptt.RNN(1, 1, leak=0.25), 130, 1)
    assert recorder.buffer == []


def test_the_cache_is_used_but_never_stale(tmp_path):
    shutil.copytree(
        Path(bptt.__file__).parent, tmp_path / "bptt", ignore=lambda *_: ["__pycache__"]
    )
    first, second = (python(PRODUCT, PYTHONPATH=str(tmp_path)) for _ in range(2))
    assert "compiling" in first.stderr
    assert (second.stdout, second.stderr) == ("5.0\n", "")

    called = tmp_path / "bptt/engines/cpu/primitives.py"  # Not the file of the kernel itself.
    called.write_text(called.read_text().replace("x * x, operator.add", "x + x, operator.add"))
    assert python(PRODUCT, PYTHONPATH=str(tmp_path)).stdout == "10.0\n"


def test_with_nowhere_to_write_it_compiles_in_memory(tmp_path):
    """A plain file stands wherever a cache folder would go, which stops even root."""
    shutil.copytree(
        Path(bptt.__file__).parent, tmp_path / "bptt", ignore=lambda *_: ["__pycache__"]
    )
    (blocked := tmp_path / "bptt/engines/cpu/__pycache__").touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python(PRODUCT, PYTHONPATH=str(tmp_path), **folders).stdout == "5.0\n"
    assert not list(tmp_path.rglob("*.nbi"))
