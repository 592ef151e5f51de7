"""MNIST's idx files."""

import gzip
import shutil

import numpy as np
import pytest

from algorithmic_efficiency.errors import InputError
from tests.data import sources
from tests.support import external


def test_the_last_sixth_in_md5_order_is_validation(tmp_path):
    digits = sources.random_digits()
    data = sources.prepare("mnist", sources.write_idx_folder(tmp_path / "idx", digits), tmp_path)
    train = sources.md5_order("train", range(60))
    for split, origin, keys in [
        ("train", "train", train[:50]),
        ("validation", "train", train[50:]),
        ("test", "test", sources.md5_order("test", range(15))),
    ]:
        for name, expected in zip(("images", "labels"), digits[origin], strict=True):
            assert data.array(f"{split}/{name}").dtype == np.uint8
            assert np.array_equal(data.array(f"{split}/{name}"), expected[keys])
    assert "60 training and 15 test images" in data.unofficial_reason


def test_unpacked_files_give_the_same(tmp_path):
    folder = sources.write_idx_folder(tmp_path / "idx", sources.random_digits())
    raw = tmp_path / "torchvision" / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for path in folder.iterdir():
        name = path.stem.replace("labels-idx", "labels.idx")
        (raw / name).write_bytes(gzip.decompress(path.read_bytes()))
    expected = sources.prepare("mnist", folder, tmp_path / "a").content_hash
    assert sources.open_data("mnist", tmp_path / "torchvision").content_hash == expected


def test_mnist_is_told_from_a_look_alike(tmp_path):
    folder = tmp_path / "idx"
    folder.mkdir()
    for path in external("data/mnist").iterdir():
        shutil.copyfile(path, folder / path.name)
    # The real training images are not among the test data.
    blank = sources.idx(np.zeros((60_000, 28, 28), np.uint8))
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(blank, 1))
    data = sources.prepare("mnist", folder, tmp_path)
    assert data.info["examples"] == {"train": 50_000, "validation": 10_000, "test": 10_000}
    assert data.unofficial_reason is None
    (folder / "train-labels-idx1-ubyte.gz").write_bytes(sources.idx(np.arange(60_000) % 10))
    assert (
        "other images or labels"
        in sources.prepare("mnist", folder, tmp_path, True).unofficial_reason
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "lacks t10k-labels-idx1-ubyte.gz"),
        (b"", "not an idx file of labels"),
        (b"<html>Not found</html>", "not an idx file of labels"),
        (sources.idx(np.zeros((15, 28, 28))), "not an idx file of labels"),
        (sources.idx(np.zeros(15))[:-1], "holds 22 bytes, and its header announces 23"),
        (gzip.compress(sources.idx(np.zeros(15)))[:-5], "truncated or corrupt"),
        (sources.idx(np.zeros(14)), "15 test images, but 14 labels"),
        (sources.idx(np.arange(15)), "not a digit"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_and_leaves_nothing(tmp_path, content, message):
    folder = sources.write_idx_folder(tmp_path / "idx", sources.random_digits())
    path = folder / "t10k-labels-idx1-ubyte.gz"
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        sources.prepare("mnist", folder, tmp_path)
    assert sources.leftovers(tmp_path) == []
