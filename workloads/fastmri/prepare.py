"""From fastMRI's archives, or the folders that they unpack to, to the three splits."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.data.recipe import Bundled, External, Options, Source
from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra

from . import brain, volumes

OFFICIAL_SIZES = {"train": 34_742, "validation": 3554, "test": 3581}

# fastMRI's own test set has no targets, so the benchmark halves its val set.
_SETS = ("train", "val")
_ARCHIVE_SUFFIXES = (".tar.xz", ".tar.gz", ".tar")
# A file has 2.7 MB a slice, which gives 1.4 MB.
_PREPARED_PER_BYTE = 0.48
# The real archives hold about 90 GB.
_MAX_UNPACKED_BYTES = 256 << 30


def _is_volume(name: str) -> bool:
    """Returns whether this is an .h5 file, and not one of the ._ files that macOS leaves."""
    return name.endswith(".h5") and not name.startswith(".")


def _files(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    return sorted(path for path in place.iterdir() if _is_volume(path.name))


def _convert(folder: Path, places: Mapping[str, Path], output: Writer) -> None:
    from algorithmic_efficiency.data.parts import Part, convert_parts

    if missing := [name for name in _SETS if name not in places]:
        raise InputError(
            f"{folder} lacks knee_singlecoil_{missing[0]}. Put that archive there, or the folder "
            "of .h5 files that it unpacks to."
        )
    require_extra("mri", "Preparing fastMRI", "h5py")
    if not any(output.scratch.iterdir()):
        # Before hours of unpacking. Archives grow at least that much.
        packed = sum(place.stat().st_size for place in places.values() if place.is_file())
        output.require_space(int((1 + _PREPARED_PER_BYTE) * packed))
    files = {}
    for name, place in places.items():
        if place.is_file():
            # The splits go by file name, and an archive has its files in any order.
            place = archives.unpack_tar(place, output.scratch, _is_volume, _MAX_UNPACKED_BYTES)
            output.keep_if_interrupted()
        files[name] = _files(place)
    if not files["train"] or len(files["val"]) < 2:
        raise InputError(
            f"{folder} has {len(files['train'])} train and {len(files['val'])} val volumes. The "
            "three splits need at least 1 and 2."
        )
    # The first 100 of 199.
    half = math.ceil(len(files["val"]) / 2)
    members = files["train"], files["val"][:half], files["val"][half:]
    parts = [
        Part(str(path), (split, path.absolute()), [path], Part.of_file(path).size)
        for split, paths in zip(SPLITS, members, strict=True)
        for path in paths
    ]
    needed = int(_PREPARED_PER_BYTE * sum(part.size for part in parts))
    convert_parts(output, volumes.convert_file, parts, label="Volumes", needed_bytes=needed)
    if (sizes := _count(output)) != OFFICIAL_SIZES:
        output.unofficial_reason = (
            f"the data is not the whole of fastMRI's single-coil knees: its splits have "
            f"{_listed(sizes)} slices, not {_listed(OFFICIAL_SIZES)}"
        )


def _count(output: Writer) -> dict[str, int]:
    output.info["examples"] = {split: output.rows(f"{split}/targets") for split in SPLITS}
    return output.info["examples"]


def _listed(sizes: Mapping[str, int]) -> str:
    return " / ".join(f"{size:,}" for size in sizes.values())


def _place(folder: Path, name: str) -> Path | None:
    official, unpacked = folder / f"knee_singlecoil_{name}", f"singlecoil_{name}"
    for path in (official, folder / unpacked, official / unpacked):
        if path.is_dir() and _files(path):
            return path
    return next((p for s in _ARCHIVE_SUFFIXES if (p := official.with_suffix(s)).is_file()), None)


def _find(path: Path, options: Options) -> Source | None:
    for folder in (path / "fastmri", path):
        if places := {name: place for name in _SETS if (place := _place(folder, name))}:
            files = [file for place in places.values() for file in _files(place)]
            return Source(folder, files, functools.partial(_convert, folder, places))
    return None


def _make_mini(output: Writer) -> None:
    require_extra("mri", "Making fastmri_mini", "nilearn")
    for split, scans, targets in brain.simulated_volumes():
        volumes.append_volume(output, split, "the brain image", scans, targets, targets.max())
    _count(output)


RECIPES = {
    "fastmri": External(
        find=_find,
        expected="a folder with knee_singlecoil_train.tar.xz and knee_singlecoil_val.tar.xz, or "
        "with the folders that they unpack to. Apply for them at https://fastmri.med.nyu.edu",
    ),
    "fastmri_mini": Bundled(
        make=_make_mini,
        content_hash="be0a031aa049b6761d93c2560bbc48b013d9269cd2a4dbceca295149f4ba95a5",
        package="nilearn==0.14.1",
    ),
}
