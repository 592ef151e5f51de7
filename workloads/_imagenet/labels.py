"""Class numbers, from the names of folders and files."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io.terminal import plain

from . import CLASSES

LABEL_SET = "ILSVRC2012"


@functools.cache
def synsets() -> tuple[str, ...]:
    """ImageNet's WordNet ids. A class's number is its place here."""
    return tuple(json.loads(Path(__file__).with_name("synsets.json").read_text()))


class Classes:
    """ImageNet's, if the training set has no others. Else its own, numbered in sorted order."""

    def __init__(self, names: Sequence[str], where: Path) -> None:
        self.foreign = sorted(set(names) - set(synsets()))
        listed = sorted(set(names)) if self.foreign else synsets()
        if len(listed) > CLASSES:
            raise InputError(
                f"{where} has {len(listed):,} classes, and the limit is {CLASSES:,}. Remove those "
                f"that are not ImageNet's, such as {plain(self.foreign[0])}."
            )
        self._numbers = {name: number for number, name in enumerate(listed)}

    def __len__(self) -> int:
        return len(self._numbers)

    def of_folder(self, name: str) -> int:
        if name not in self._numbers:
            raise InputError(
                f"The validation set has the class {plain(name)}, and the training set does not. "
                "Correct its name, or remove it."
            )
        return self._numbers[name]

    def of_validation_image(self, name: str) -> int:
        """Returns the image's class, from its folder or else from its official file name."""
        path = PurePosixPath(name)
        if path.parent.name in self._numbers:
            return self._numbers[path.parent.name]
        found = re.fullmatch(r"ILSVRC2012_val_(\d{8})", path.stem)
        if not found or not 1 <= int(found[1]) <= len(_validation_synsets()):
            raise InputError(
                f"The validation image {plain(name)} has no class. Put it in its class's folder, "
                "or give it its original name, such as ILSVRC2012_val_00000001.JPEG."
            )
        return self.of_folder(_validation_synsets()[int(found[1]) - 1])


def of_v2_folder(name: str) -> int:
    if not (name.isdecimal() and len(name) < 5 and int(name) < CLASSES):
        raise InputError(
            f"ImageNet-v2 has a folder named {plain(name)!r}. Expected class numbers from 0 to "
            f"{CLASSES - 1}, as in the published archive."
        )
    return int(name)


def of_v2_image(name: str) -> int:
    return of_v2_folder(PurePosixPath(name).parent.name)


@functools.cache
def _validation_synsets() -> list[str]:
    """Returns the validation labels, which the archive lacks, from TensorFlow Datasets."""
    require_extra("tfds", "Labelling ImageNet's validation images", "tensorflow_datasets")
    import importlib.metadata

    path = importlib.metadata.distribution("tensorflow-datasets").locate_file(
        "tensorflow_datasets/datasets/imagenet2012/validation_labels.txt"
    )
    return path.read_text().split()
