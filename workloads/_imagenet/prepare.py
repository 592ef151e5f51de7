"""Recognising ImageNet and ImageNet-v2 on disk."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from algorithmic_efficiency.data.prepare import tfds
from algorithmic_efficiency.data.recipe import Bundled, Download, External, Options, Source
from algorithmic_efficiency.data.writer import Writer

from . import require_libraries

# Where the official set-up puts things below the folder that it is given, and Kaggle's layout.
_BELOW = (
    "imagenet/pytorch",
    "pytorch",
    "imagenet/jax",
    "jax",
    "imagenet",
    "ILSVRC/Data/CLS-LOC",
    "",
)
_TRAIN_TAR, _VALIDATION_TAR = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
_V2 = "imagenetv2-matched-frequency"


def _conversion() -> ModuleType:
    require_libraries()
    from . import conversion

    return conversion


def _source(path: Path, splits: Sequence[Path], convert: Callable[[Writer], None]) -> Source:
    """Returns a Source that notices changes by the modification times of the class folders.

    Examining a million files at every launch would take minutes.
    """
    stamps = [
        f"{entry.name} {entry.stat().st_mtime_ns}"
        for folder in filter(Path.is_dir, splits)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
        if not entry.name.startswith((".", "algoeff"))
    ]
    return Source(path, list(filter(Path.is_file, splits)), convert, stamp="\n".join(stamps))


def _from_tfds(folder: Path, *splits: str) -> Source:
    return Source(
        folder, tfds.files(folder), lambda out: _conversion().from_tfds(folder, splits, out)
    )


def _first(folder: Path, *names: str) -> Path | None:
    """Returns the first of these names that is a file, or a folder that is not empty."""
    paths = (folder / name for name in names)
    return next((p for p in paths if p.is_file() or (p.is_dir() and any(p.iterdir()))), None)


def _find(path: Path, options: Options) -> Source | None:
    if path.name in (_TRAIN_TAR, _VALIDATION_TAR) and path.is_file():
        path = path.parent
    folders = [(path / below).absolute() for below in _BELOW]
    for folder in folders:
        if found := tfds.find(folder, "", "imagenet2012", "5.1.0"):
            return _from_tfds(found, "validation", "train")
        if train := _first(folder, "train", _TRAIN_TAR):
            validation = _first(folder, "val", "validation", _VALIDATION_TAR)
            convert = functools.partial(_from_files, train, validation)
            return _source(folder, [train, *filter(None, [validation])], convert)
    return None


def _from_files(train: Path, validation: Path | None, output: Writer) -> None:
    _conversion().from_files(train, validation, output)


def _find_v2(path: Path, options: Options) -> Source | None:
    path = path.absolute()
    is_archive = path.is_file() and "v2" in path.name.lower()
    is_unpacked = path.name.startswith("imagenetv2-") and (path / "0").is_dir()
    found = path if is_archive or is_unpacked or _has_all_class_numbers(path) else None
    for folder in () if found else (path / below for below in _BELOW):
        for version in ("3.0.0", "3.1.0"):
            for base in (
                folder / "imagenet_v2" / "matched-frequency",
                folder / "matched-frequency",
                folder,
            ):
                if records := tfds.find(base, "", "imagenet_v2", version):
                    return _from_tfds(records, "test")
        if found := _first(folder, f"{_V2}-format-val", _V2, f"{_V2}.tar.gz", f"{_V2}.tar"):
            break
    if not found:
        return None
    return _source(found, [found], functools.partial(_v2_from_files, found))


def _has_all_class_numbers(path: Path) -> bool:
    return (path / "0").is_dir() and (path / "999").is_dir()


def _v2_from_files(path: Path, output: Writer) -> None:
    _conversion().v2_from_files(path, output)


def _make_mini(output: Writer) -> None:
    require_libraries()
    from . import patterns

    patterns.make(output)


TEST_SETS = {"imagenet": "imagenet_v2"}
RECIPES = {
    "imagenet": External(
        find=_find,
        expected=(
            f"a folder with {_TRAIN_TAR} and {_VALIDATION_TAR} (register at image-net.org to "
            "get them), with train/ and val/ folders of classes, or with a TensorFlow Datasets "
            "folder of imagenet2012"
        ),
    ),
    "imagenet_v2": External(
        find=_find_v2,
        expected=(
            f"{_V2}.tar.gz, the folder that it unpacks to, or a TensorFlow Datasets folder of "
            "imagenet_v2"
        ),
        # The size and hash as TensorFlow Datasets records them.
        downloads=[
            Download(
                url=f"https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main/{_V2}.tar.gz",
                size_bytes=1_264_079_360,
                sha256="f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c",
            )
        ],
    ),
    "imagenet_mini": Bundled(
        make=_make_mini,
        content_hash="b854f14e136c8b7490ad360b44a4e107a75e42f9daf23be0875ef548c42df14c",
        package="simplejpeg==1.9.0",
    ),
}
