"""A corpus is read block by block, and gives the same lines wherever the blocks are cut."""

import pytest

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads._tokens import lines

LINES = ["größer", "日本語", "\U0001f600", "end"]


@pytest.fixture(autouse=True, params=[13, 1000])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_any_character_may_come_first_or_cross_a_block(tmp_path, encoding):
    for start in ("", "a", "ab", "abc"):
        for character in "é日\U0001f600":
            expected = [start + character, *LINES]
            (tmp_path / "text").write_bytes("\n".join(expected).encode(encoding))
            assert list(lines.read(tmp_path / "text", 100)) == expected


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("\n".join(LINES).encode() + b"\xe9\n", 4),
        (b"a\rb\r\xe9\r", 3),
        ("été\n".encode("cp1252"), 1),
        ("\n".join(LINES).encode("utf-16")[:-1], 4),
    ],
)
def test_a_bad_byte_is_refused_with_its_line(tmp_path, content, line):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=f"line {line} is not UTF-8"):
        list(lines.read(tmp_path / "text", 100))
