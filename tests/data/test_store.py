"""The prepared format: reading it, writing it atomically, and noticing damage."""

import errno
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from algorithmic_efficiency.data import store, writer
from algorithmic_efficiency.errors import InputError
from tests.data import sources
from tests.support import algoeff, python

# Made-up data, as the first release wrote it. Never regenerate it: later ones must read it.
VERSION_1 = Path(__file__).with_name("format_v1")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "algoeff" / "mnist")


def test_format_version_1_is_read():
    data = sources.open_data("mnist", VERSION_1)
    data.verify()
    assert data.array("train/labels").tolist() == [3, 1]
    assert data.array("test/images").shape == (1, 28, 28)
    assert data.array("test/images")[0, 1, 2] == 30
    assert data.unofficial_reason == "made up for a test"
    assert data.content_hash == "0ad04475e4eb12dcad01954846b00ed87b6cb4547e7ff2603cd817d034583f08"


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    arrays.arrays(
        st.sampled_from(["u1", "<i4", "<i8", "<f4", "?"]),
        arrays.array_shapes(min_side=0, max_side=12),
    ),
    st.lists(st.integers(0, 12), max_size=4).map(sorted),
)
def test_chunks_give_the_array_and_hash_of_the_whole(tmp_path_factory, whole, cuts):
    hashes = set()
    for chunks in ([whole], np.split(np.asfortranarray(whole), cuts)):
        folder = tmp_path_factory.mktemp("chunks") / "data"
        with writer.writing(folder, "toy", {}) as output:
            for chunk in chunks:
                output.append("a/b", chunk)
        data = store.Prepared(folder)
        data.verify()
        np.testing.assert_array_equal(data.array("a/b"), whole, strict=True)
        hashes.add(data.content_hash)
    assert len(hashes) == 1


def test_a_chunk_of_another_type_is_a_bug(tmp_path):
    with pytest.raises(ValueError, match="int8"), writer.writing(tmp_path / "d", "toy", {}) as out:
        out.append("a", np.zeros(2, np.int8))
        out.append("a", np.zeros(2, np.int64))


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def manifest(change):
    return lambda folder: sources.edit_json(folder / "manifest.json", change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (rewrite("test/images.npy", lambda data: data[:-1]), "test/images.npy is cut short"),
        (rewrite("test/images.npy", lambda data: b""), "test/images.npy is cut short"),
        (rewrite("test/images.npy", lambda data: data.replace(b"}", b"(")), "or corrupt"),
        (rewrite("test/images.npy", lambda data: data + b"x"), "wrong type or size"),
        (rewrite("test/images.npy", lambda data: data.replace(b"u1", b"i1")), "wrong type or size"),
        (lambda folder: (folder / "train/labels.npy").unlink(), "train/labels.npy is missing"),
        (lambda folder: (folder / "manifest.json").unlink(), "manifest.json is missing"),
        (rewrite("manifest.json", lambda data: data[:50]), "cannot read manifest.json"),
        (rewrite("manifest.json", lambda data: b"[" * 10**6), "nested deeper"),
        (rewrite("manifest.json", lambda data: data + b" " * (16 << 20)), "limit of 16 MiB"),
        (rewrite("manifest.json", lambda data: data.replace(b"test/", b"../")), "malformed entry"),
        (manifest(lambda content: content.pop("info")), "missing required field `info`"),
        (manifest(lambda content: content.update(arrays={"a": {"dtype": 1}})), "Expected `str`"),
        (manifest(lambda content: content.update(arrays={})), "lists no arrays"),
        (manifest(lambda content: content.update(format_version=2)), "version 2.*Upgrade"),
        (manifest(lambda content: content.update(dataset="ogbg")), "holds 'ogbg'"),
    ],
)
def test_damage_is_noticed_on_opening(folder, tmp_path, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        sources.open_data("mnist", tmp_path)


def test_verify_names_each_changed_array(folder, tmp_path):
    assert "all 6 arrays match" in algoeff("data", "verify", f"--data_dir={tmp_path}").stdout
    for name in ("train/images.npy", "test/labels.npy"):
        rewrite(name, lambda data: data[:-1] + bytes([data[-1] ^ 1]))(folder)
    for flags in ([], ["--workload=mnist"]):
        done = algoeff("data", "verify", f"--data_dir={tmp_path}", *flags, status=2)
        assert "wrong SHA-256 for train/images.npy, test/labels.npy" in done.stderr


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)],
)
def test_a_failed_write_keeps_the_old_data(folder, tmp_path, error, raised):
    with pytest.raises(raised), writer.writing(folder, "mnist", {}) as output:
        output.append("train/labels", np.zeros(5, np.uint8))
        raise error
    store.Prepared(folder).verify()
    assert sources.leftovers(tmp_path) == ["mnist"]


@pytest.mark.parametrize("renames_done", [0, 1])
def test_a_killed_replacement_loses_nothing(folder, tmp_path, renames_done):
    script = f"""
import os, pathlib, sys, numpy as np
from algorithmic_efficiency.data import writer
left = [None] * {renames_done}
def die(event, arguments):
    if event == "os.rename":
        left.pop() if left else os.kill(os.getpid(), 9)
folder = pathlib.Path("{folder}")
with writer.exclusive(folder), writer.writing(folder, "mnist", {{}}) as output:
    output.append("train/labels", np.zeros(5, np.uint8))
    sys.addaudithook(die)
"""
    python("-c", script, status=-signal.SIGKILL)
    assert ".mnist.partial" in sources.leftovers(tmp_path)
    assert sources.open_data("mnist", tmp_path).array("train/labels").tolist() == [3, 1]
    with writer.exclusive(folder):
        assert sources.leftovers(tmp_path) == ["mnist"]


def test_open_data_outlives_its_replacement(folder):
    data = store.Prepared(folder)
    with writer.writing(folder, "mnist", {}) as output:
        output.append("train/labels", np.zeros(5, np.uint8))
    assert data.array("train/labels").tolist() == [3, 1]
    assert store.Prepared(folder).array("train/labels").tolist() == [0] * 5
