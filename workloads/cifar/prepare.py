"""Where the images come from: either of CIFAR-10's archives, its folder, or a TFDS folder."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.prepare import tfds
from algorithmic_efficiency.data.recipe import Download, External, Options, Source
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

from . import CLASSES, MEAN, SIDE, batch_files

_SIZES = 50_000, 10_000
_ARCHIVES = "cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"
_FOLDERS = "cifar-10-batches-bin", "cifar-10-batches-py", ""

# Images and labels.
_Set = tuple[np.ndarray, np.ndarray]


def _write(output: Writer, train: _Set, test: _Set, where: Path) -> None:
    """Writes both sets, given in TFDS's order. The last tenth of `train` becomes validation."""
    sizes = len(train[1]), len(test[1])
    if sizes[0] < 2:
        raise InputError(f"{where} has only one training image. Validation needs another.")
    if not all(np.isin(labels, range(CLASSES)).all() for _, labels in (train, test)):
        raise InputError(f"{where} has a label outside 0 to 9, so it is not CIFAR-10.")
    cut = sizes[0] * 9 // 10
    splits = {
        "train": (train[0][:cut], train[1][:cut]),
        "validation": (train[0][cut:], train[1][cut:]),
        "test": test,
    }
    for split, (images, labels) in splits.items():
        output.append(f"{split}/images", images)
        output.append(f"{split}/labels", labels.astype(np.uint8))
        output.info.setdefault("examples", {})[split] = len(labels)
    if sizes != _SIZES:
        output.unofficial_reason = (
            f"the data differs from CIFAR-10: it has {sizes[0]:,} training and {sizes[1]:,} test "
            f"images, not {_SIZES[0]:,} and {_SIZES[1]:,}"
        )
    elif not _looks_like_cifar(train, test):
        output.unofficial_reason = "the data has the size of CIFAR-10, but other images or labels"


def _looks_like_cifar(train: _Set, test: _Set) -> bool:
    """Returns whether the classes are balanced, and the training mean is the benchmark's."""
    counts = (np.bincount(labels.astype(int), minlength=CLASSES) for _, labels in (train, test))
    mean = train[0].mean(axis=0).mean(axis=(0, 1)) / 255
    return not any(map(np.ptp, counts)) and np.allclose(mean, MEAN, rtol=0, atol=2e-3)


def _convert_batches(read: Callable[[], dict[str, bytes]], where: Path, output: Writer) -> None:
    files, sets = read(), []
    for split, prefix in (("train", "data_batch"), ("test", "test_batch")):
        images, labels = batch_files.parse(files, prefix, where)
        order = tfds.stored_order(split, np.arange(len(labels)))
        sets.append((images[order], labels[order]))
    _write(output, sets[0], sets[1], where)


def _convert_tfds(folder: Path, output: Writer) -> None:
    sets = []
    for columns in tfds.read(folder, ("train", "test"), ("image", "label")).values():
        image, label = columns["image"], columns["label"]
        if (image.lengths != 3 * SIDE * SIDE).any() or (label.lengths != 1).any():
            raise InputError(
                f"{folder} is damaged: a record is not one {SIDE} x {SIDE} colour image and one "
                "label. Get a fresh copy."
            )
        sets.append((image.values.reshape(-1, SIDE, SIDE, 3), label.values))
    _write(output, sets[0], sets[1], folder)


def _from_archive(path: Path) -> Source:
    read = functools.partial(batch_files.read_archive, path)
    return Source(path, [path], functools.partial(_convert_batches, read, path))


def _find(path: Path, options: Options) -> Source | None:
    if path.is_file():
        return _from_archive(path) if path.name.endswith((".tar", ".gz", ".tgz")) else None
    if folder := tfds.find(path, "cifar10", "cifar10", "3.0.2"):
        return Source(folder, tfds.files(folder), functools.partial(_convert_tfds, folder))
    for parent in (path / "cifar10", path):
        for folder in (parent / name for name in _FOLDERS):
            files = sorted(f for f in folder.glob("*_batch*") if batch_files.NAME.fullmatch(f.name))
            if files:
                read = functools.partial(batch_files.read_folder, files)
                return Source(folder, files, functools.partial(_convert_batches, read, folder))
        for archive in filter(Path.is_file, (parent / name for name in _ARCHIVES)):
            return _from_archive(archive)
    return None


RECIPES = {
    "cifar": External(
        find=_find,
        expected=(
            "CIFAR-10's binary or Python archive, the folder that it unpacks to, or a TensorFlow "
            "Datasets folder of cifar10"
        ),
        # The size and hash as TensorFlow Datasets records them.
        downloads=[
            Download(
                url=f"https://www.cs.toronto.edu/~kriz/{_ARCHIVES[0]}",
                size_bytes=170_052_171,
                sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            )
        ],
    )
}
