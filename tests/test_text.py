"""Bytes become the text that was saved, or are refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text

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
