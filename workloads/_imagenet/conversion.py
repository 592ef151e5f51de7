"""Indexing ImageNet and ImageNet-v2. Every image is decoded once, and stays where it is."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import CLASSES, labels, records, sources, tfrecords

# The number of images in each split. Data with other numbers is unofficial.
OFFICIAL_SIZES = {"train": 1_281_167, "validation": 50_000, "test": 10_000}
# A row of each array, and a path.
_INDEX_BYTES = 100
_OTHER_V2_SETS = ("threshold", "top-images", "topimages")


def from_files(train: Path, validation: Path | None, output: Writer) -> None:
    """Indexes the training and validation images. Each set is a folder or a tar."""
    if validation is None:
        raise InputError(
            f"{train.parent} has training images, but no val folder or ILSVRC2012_img_val.tar. "
            "Put one beside them."
        )
    train_parts: Iterable[Part]
    if train.is_dir():
        entries = sources.class_entries(train)
        classes = labels.Classes(list(entries), train)
        train_parts = sources.class_folder_parts(train, entries, classes.of_folder)
    else:
        tars = sources.inner_tars(train)
        classes = labels.Classes(list(tars), train)
        train_parts = sources.inner_tar_parts(train, tars, classes.of_folder)
    # The smaller split comes first, so that a fault in it costs no long wait.
    parts = _parts(validation, classes.of_folder, classes.of_validation_image)
    _index(output, "validation", validation, parts)
    _index(output, "train", train, train_parts)
    if classes.foreign:
        output.info["classes"] = len(classes)
        output.unofficial_reason = (
            f"the data is not ImageNet, which has no class {plain(classes.foreign[0])}"
        )
    else:
        _judge(output, "ImageNet")


def from_tfds(folder: Path, splits: tuple[str, ...], output: Writer) -> None:
    for split, shards in {split: tfrecords.shards(folder, split) for split in splits}.items():
        parts = [Part(str(path), partial(tfrecords.images, path, n), [path]) for path, n in shards]
        _index(output, split, folder, parts)
    _judge(output, "ImageNet-v2" if "test" in splits else "ImageNet")
    _judge_v2_name(output, folder.parent.name)


def v2_from_files(path: Path, output: Writer) -> None:
    if path.is_dir():
        # A run may keep its index in this folder.
        entries = {k: v for k, v in sources.class_entries(path).items() if k != "algoeff"}
        parts = sources.class_folder_parts(path, entries, labels.of_v2_folder)
    else:
        parts = sources.tar_parts(path, labels.of_v2_image)
    _index(output, "test", path, parts)
    _judge(output, "ImageNet-v2")
    _judge_v2_name(output, path.name)


def _parts(path: Path, of_folder: sources.Labeller, of_image: sources.Labeller) -> Iterable[Part]:
    if not path.is_dir():
        return sources.tar_parts(path, of_image)
    in_folders = sources.class_folder_parts(path, sources.class_entries(path), of_folder)
    return chain(in_folders, sources.loose_file_parts(path, of_image))


def _index(output: Writer, split: str, source: Path, parts: Iterable[Part]) -> None:
    in_place = source.is_dir() or not sources.is_compressed(source)
    needed_bytes = _INDEX_BYTES * OFFICIAL_SIZES[split] + (0 if in_place else source.stat().st_size)
    convert = partial(_index_part, split=split)
    label = f"Checking the {split} images"
    convert_parts(output, convert, parts, label=label, needed_bytes=needed_bytes, unit="parts")
    if not (count := output.rows(f"{split}/labels")):
        raise InputError(f"{source} holds no JPEG or PNG images in the expected layout.")
    output.info.setdefault("examples", {})[split] = count
    if in_place:
        records.set_root(output, split, source if source.is_dir() else source.parent)


def _index_part(
    read: Callable[[], Iterator[records.Image]], output: PartOutput, split: str
) -> None:
    for image in read():
        records.append(output, split, image)


def _judge(output: Writer, name: str) -> None:
    output.info |= {"classes": CLASSES, "label_set": labels.LABEL_SET}
    faults = []
    for split, count in output.info["examples"].items():
        per_class = np.bincount(output.read(f"{split}/labels"), minlength=CLASSES)
        if count != OFFICIAL_SIZES[split]:
            faults.append(f"{count:,} {split} images, not {OFFICIAL_SIZES[split]:,}")
        elif not per_class.all() or (split != "train" and np.ptp(per_class)):
            faults.append(f"other labels in the {split} split")
    if faults:
        output.unofficial_reason = f"the data differs from {name}: it has {', and '.join(faults)}"


def _judge_v2_name(output: Writer, name: str) -> None:
    """Marks the data unofficial if its name is that of another of ImageNet-v2's three sets.

    They all have the same size, so only the name tells them apart.
    """
    if "test" in output.info["examples"] and any(word in name for word in _OTHER_V2_SETS):
        output.unofficial_reason = f"the test set is {plain(name)}, not matched-frequency"
