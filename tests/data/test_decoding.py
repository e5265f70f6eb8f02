import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bptt.data.decoding import read_text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example(",°\n")
@example("# coding: cp1252\né")
def test_valid_utf8_is_always_read_as_utf8(save, text):
    assert read_text(save("a" + text)) == "a" + text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_files_give_the_same_text(save, encoding):
    assert read_text(save("Größe;°C\r\n5 €;1\r\n".encode(encoding))) == "Größe;°C\n5 €;1\n"


@pytest.mark.parametrize(
    "raw", [np.random.default_rng(0).bytes(2000), b"a\0b\0", "привет мир ".encode("cp1251") * 9]
)
def test_other_bytes_are_refused_with_the_option(save, raw):
    with pytest.raises(ValueError, match="--encoding"):
        read_text(save(raw))
