"""Gzip with and without the faster library, and unpacking a tar."""

import gzip
import io
import sys
import tarfile

import numpy as np
import pytest

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.errors import InputError

CONTENT = np.random.RandomState(0).randint(48, 58, 100_000, np.uint8).tobytes()
PACKED = gzip.compress(CONTENT, mtime=0)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


@pytest.mark.parametrize("has_isal", [True, False])
def test_gzip_is_read_whole_or_refused(tmp_path, monkeypatch, has_isal):
    if not has_isal:
        monkeypatch.setitem(sys.modules, "isal", None)
    path, read = tmp_path / "file", []
    path.write_bytes(PACKED * 2)
    assert b"".join(archives.File(path).blocks(1 << 20, read.append)) == CONTENT * 2
    assert sum(read) == 2 * len(PACKED)
    for damaged in (PACKED[:-4], PACKED[:999], *(flipped(PACKED, at) for at in (10, 12, 999, -6))):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="truncated or corrupt"):
            archives.File(path).read(1 << 20)


def tar(*names):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(CONTENT)
            archive.addfile(member, io.BytesIO(CONTENT))
    return packed.getvalue()


def unpack(tmp_path, content):
    (tmp_path / "a.tar").write_bytes(content)
    (scratch := tmp_path / "one" / "two").mkdir(parents=True)
    return archives.unpack_tar(tmp_path / "a.tar", scratch, lambda n: n.endswith(".h5"), 350_000)


def test_a_tar_is_unpacked_flat_and_inside_its_folder(tmp_path):
    folder = unpack(tmp_path, gzip.compress(tar("../../up.h5", "in/side.h5", "notes.txt")))
    assert sorted(tmp_path.rglob("*.h5")) == [folder / "side.h5", folder / "up.h5"]
    assert [path.read_bytes() for path in folder.iterdir()] == [CONTENT] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar("a/x.h5", "b/x.h5"), "two files called x.h5"),
        (tar(*"abcd"), "more than the limit"),
        (flipped(tar("a.h5", "b.h5"), 100_870), "truncated or corrupt"),
        (flipped(gzip.compress(tar("a.h5")), -6), "truncated or corrupt"),
        (tar("a.h5", "b.h5")[:100_864], "no end marker"),
        (b"<html>", "truncated or corrupt"),
    ],
    ids=["twice", "large", "header", "checksum", "cut between files", "no tar"],
)
def test_a_wrong_tar_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        unpack(tmp_path, content)
