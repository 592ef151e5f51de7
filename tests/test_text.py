"""Bytes become the text that was saved, or are refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files, text

CELLS = st.sampled_from(["0.123", "C1=CC", "µ", "Größe", "naïve", "“x”", "€", ",", "\n"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(CELLS, max_size=40), st.integers(1, 200))
def test_every_usual_encoding_gives_the_same_text(cells, repeats):
    saved = "smiles,label\n" + " ".join(cells) * repeats
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"):
        assert text.decode(saved.encode(encoding), "file") == saved


@pytest.mark.parametrize(
    ("content", "encodings"),
    [
        ("a,b".encode("utf-16-le"), text.UNICODE_OR_WINDOWS),
        ("a,b".encode("utf-16")[:-1], text.UNICODE_OR_WINDOWS),
        ("Größe".encode() + b"\xff", text.UNICODE),
    ],
)
def test_what_could_be_misread_is_refused(content, encodings):
    with pytest.raises(InputError, match="file is not UTF-8 text"):
        text.decode(content, "file", encodings)


@pytest.mark.parametrize("ending", [b"", b"\r\n", b"\0" * 9, b"\x1a", "\u200b".encode()])
def test_json_is_read_whatever_an_editor_or_a_crash_leaves_after_it(tmp_path, ending):
    (tmp_path / "file.json").write_bytes(b'{"a": 1}' + ending)
    assert json_files.read(tmp_path / "file.json", dict[str, int]) == {"a": 1}
