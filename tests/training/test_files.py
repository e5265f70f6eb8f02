import json
import os

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import bptt
from bptt.training import files


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.safetensors"
    bptt.LanguageModel(hidden=3, steps=2, random_state=0).fit("abcabd" * 9).save(path)
    return path


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 8))
def test_a_cut_or_flipped_file_is_refused_or_unchanged(saved, place, bit):
    content = bytearray(saved.read_bytes())
    at = int(place**3 * len(content))  # Mostly in the header.
    content[at:] = b"" if bit == 8 else [content[at] ^ 1 << bit, *content[at + 1 :]]
    (damaged := saved.with_name("damaged")).write_bytes(content)
    with pytest.raises(ValueError, match=r"not a bptt model|damaged|Upgrade"):
        bptt.load(damaged)


def test_a_foreign_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "model"
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a bptt model"):
        bptt.load(path)
    safetensors.numpy.save_file({}, path, {"bptt": json.dumps({"format": 2})})
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        bptt.load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda arrays, info: arrays.pop("readout.bias"),
        lambda arrays, info: arrays.update(weight_hh_l0=np.ones((12, 2), "f")),
        lambda arrays, info: info["learned"]["shape"].update(hidden=10**9),
        lambda arrays, info: info["learned"]["shape"].update(layers=10**9),
        lambda arrays, info: info["learned"]["vocabulary"]["tokens"].append("z"),
        lambda arrays, info: info.update(job="os.system"),
        lambda arrays, info: info.pop("history"),
    ],
)
def test_an_inconsistent_file_is_refused_even_with_a_good_checksum(saved, spoil, tmp_path):
    arrays, info = files.read_arrays(saved)
    spoil(arrays, info)
    files.write_arrays(tmp_path / "model", arrays, info)
    with pytest.raises(ValueError, match="not a consistent model"):
        bptt.load(tmp_path / "model")


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model"):
        files.write_atomically(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
