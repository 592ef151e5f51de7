"""Folders of TensorFlow Datasets, checked against what the library and TensorFlow make of them."""

import re
import shutil

import numpy as np
import pytest

from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.errors import InputError
from tests.data import sources
from tests.support import ROOT, external, python

# Makes any attempt to reach a host fail, and leave a mark even if the failure is caught.
NO_NETWORK = """
import pathlib, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        pathlib.Path(__file__).with_name("contacted").write_text(repr(arguments))
        raise OSError("no network in this test")
sys.addaudithook(refuse)
pathlib.Path(__file__).with_name("started").open("a").write("x")
"""


def guarded(folder):
    (folder / "sitecustomize.py").write_text(NO_NETWORK)
    return {"PYTHONPATH": f"{folder}:{ROOT}", "EPATH_USE_TF": "0"}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    sources.write_folder(folder / "ogb" / "pcba", sources.ogb_tables())
    python("-m", "tests.data.write_tfds", folder / "ogb", folder, env=guarded(folder))
    assert not (folder / "contacted").exists()
    return folder


def test_tfrecords_give_what_tensorflow_decodes(tmp_path):
    data = sources.prepare("ogbg", external("data/tfds"), tmp_path)
    expected = np.load(external("data/tfds/ogbg_expected.npz"))
    for split in SPLITS:
        for name in ("node_feat", "edge_feat", "edge_index"):
            assert np.array_equal(data.array(f"{split}/{name}"), expected[f"{split}/{name}"])
        for kind in ("node", "edge"):
            counts = np.diff(data.array(f"{split}/{kind}_offsets"))
            assert np.array_equal(counts, expected[f"{split}/num_{kind}s"].ravel())
        labels = np.nan_to_num(expected[f"{split}/labels"], nan=-1).reshape(-1, 128)
        assert np.array_equal(data.array(f"{split}/labels"), labels)
    names = external("data/molecules/pcba_task_names.txt").read_text().split()
    assert data.info["tasks"] == names
    assert "not ogbg-molpcba" in data.unofficial_reason


def test_ogb_files_and_their_tfds_copy_give_identical_arrays(written, tmp_path):
    from_ogb = sources.prepare("ogbg", written / "ogb" / "pcba", tmp_path / "a")
    from_tfds = sources.prepare("ogbg", written / "array_record", tmp_path / "b")
    assert from_tfds.origin["source"].endswith("0.1.3")
    assert from_tfds.content_hash == from_ogb.content_hash


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_idx_files_and_their_tfds_copy_give_identical_arrays(written, tmp_path, file_format):
    idx = sources.write_idx_folder(tmp_path / "idx", sources.random_digits())
    expected = sources.prepare("mnist", idx, tmp_path / "a").content_hash
    version = written / file_format / "MNIST/mnist/3.0.1"
    # The first is converted. The others must be the same source, or they would be refused.
    for source in (*reversed(version.parents[:3]), version):
        assert sources.prepare("mnist", source, tmp_path / "b").content_hash == expected


def test_a_run_converts_without_tfds_in_its_process_tensorflow_or_a_host(written, tmp_path):
    shutil.copytree(written / "tfrecord", tmp_path / "data")
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow" / "__init__.py").write_text(f"open('{tmp_path}/imported', 'w')")
    script = f"""
import pathlib, sys
from tests.data.sources import open_data
assert len(open_data("mnist", pathlib.Path("{tmp_path}/data/MNIST")).array("test/labels")) == 15
assert not {{"tensorflow_datasets", "etils", "PIL", "google.protobuf"}} & set(sys.modules)
"""
    python("-c", script, env={"PYTHONPATH": guarded(tmp_path)["PYTHONPATH"]})
    assert (tmp_path / "started").read_text() == "xx", "the guard must cover the worker too"
    assert not (tmp_path / "contacted").exists()
    assert not (tmp_path / "imported").exists()


def shard(folder):
    return next(folder.glob("mnist-test.*"))


def cut(folder):
    shard(folder).write_bytes(shard(folder).read_bytes()[:3000])


def flip(folder):
    content = bytearray(shard(folder).read_bytes())
    content[500] ^= 1
    shard(folder).write_bytes(content)


def info(change):
    return lambda folder: sources.edit_json(folder / "dataset_info.json", change)


def damaged_copy(written, folder, file_format, damage):
    damage(shutil.copytree(written / file_format / "MNIST/mnist/3.0.1", folder))
    return folder


@pytest.mark.parametrize(
    ("file_format", "damage", "message"),
    [
        ("array_record", flip, "mnist-test.* corrupt"),
        ("tfrecord", info(lambda info: info.update(name="kmnist")), "holds no data for mnist"),
        ("tfrecord", lambda f: (f / "features.json").write_text("[" * 10**5), "nested deeper"),
    ],
)
def test_damage_is_named_and_leaves_nothing(written, tmp_path, file_format, damage, message):
    folder = damaged_copy(written, tmp_path / "3.0.1", file_format, damage)
    with pytest.raises(InputError, match=message):
        sources.prepare("mnist", folder, tmp_path)
    assert sources.leftovers(tmp_path) == []


def test_the_worker_names_each_kind_of_damage(written, tmp_path):
    """In one process, since importing the library takes most of a worker's time."""
    cases = [
        ("tfrecord", cut, "mnist-test.* is cut short"),
        ("tfrecord", flip, "mnist-test.* wrong checksum"),
        ("array_record", cut, "mnist-test"),
        ("tfrecord", lambda folder: shard(folder).unlink(), "mnist-test.* is missing"),
        ("tfrecord", lambda folder: shard(folder).write_bytes(b""), "0 records, not the 15"),
        ("tfrecord", info(lambda info: info["splits"].pop()), "no test records"),
        ("tfrecord", info(lambda info: info.update(splits=3)), "cannot read its metadata"),
    ]
    folders = [damaged_copy(written, tmp_path / str(n), *case[:2]) for n, case in enumerate(cases)]
    script = """
import pathlib, sys
from algorithmic_efficiency.data.prepare import tfds_worker
for folder in sys.argv[1:]:
    try:
        list(tfds_worker.messages(pathlib.Path(folder), ["train", "test"], ["image", "label"]))
    except tfds_worker.DamagedError as error:
        print(repr(error))
"""
    errors = python("-c", script, *folders, env=guarded(tmp_path)).stdout.splitlines()
    for (*_, message), error in zip(cases, errors, strict=True):
        assert re.search(message, error)
    assert not (tmp_path / "contacted").exists()
