"""Folders and tar archives of images, divided into parts for `convert_parts`.

A part's argument is a function that yields its images. Archives are read in place and never
unpacked, so no name in one decides where anything is written.
"""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from algorithmic_efficiency.data.parts import Part
from algorithmic_efficiency.data.prepare.archives import TarMember, tar_members
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from .decoding import MAX_FILE_BYTES
from .records import Image

T = TypeVar("T")
Labeller = Callable[[str], int]

_log = logging.getLogger(__name__)

_SUFFIXES = (".jpeg", ".jpg", ".png")
_PART_IMAGES = 2000
# These pass through the main process's memory.
_PART_COPIES = 100


class _Member(NamedTuple):
    name: str
    start: int
    length: int
    label: int


def class_entries(folder: Path) -> dict[str, Path]:
    """Returns each class's subfolder, or its tar if that has not been unpacked."""
    entries = [folder / name for name in _visible(folder)]
    tars = {path.stem: path for path in entries if path.suffix == ".tar" and path.is_file()}
    # The whole archive may have been left where it was unpacked.
    tars = {name: path for name, path in tars.items() if not name.startswith("ILSVRC")}
    return dict(sorted((tars | {path.name: path for path in entries if path.is_dir()}).items()))


def class_folder_parts(folder: Path, entries: dict[str, Path], label: Labeller) -> Iterator[Part]:
    for name, path in entries.items():
        if path.is_dir():
            number = label(name)
            yield from _file_parts(folder, [(f"{name}/{file}", number) for file in _images(path)])
        else:
            reader = partial(_read_class_tar, path, 0, path.stat().st_size, label(name))
            yield Part(str(path), reader, [path])


def loose_file_parts(folder: Path, label: Labeller) -> Iterator[Part]:
    """Returns parts for the images that lie directly in `folder`."""
    names = filter(_is_image, _visible(folder))
    return _file_parts(folder, [(name, label(name)) for name in names])


def inner_tars(path: Path) -> dict[str, TarMember]:
    """Returns the tar of each class inside the training archive, by class name."""
    if is_compressed(path):
        raise InputError(f"{path} is compressed, so it cannot be read in place. Decompress it.")
    members = [m for m in tar_members(path) if m.name.endswith(".tar") and _shown(m.name)]
    return dict(sorted({PurePosixPath(member.name).stem: member for member in members}.items()))


def inner_tar_parts(path: Path, tars: dict[str, TarMember], label: Labeller) -> list[Part]:
    return [
        Part(
            f"{name} in {path}",
            partial(_read_class_tar, path, member.start, member.size, label(name)),
            [path],
        )
        for name, member in tars.items()
    ]


def tar_parts(path: Path, label: Labeller) -> Iterator[Part]:
    """Yields parts for a tar of images. If the tar is compressed, the images are copied."""
    found = filter(_is_image_member, tar_members(path))
    if not is_compressed(path):
        for members in _batched(
            sorted(_member(path, m, label(m.name)) for m in found), _PART_IMAGES
        ):
            yield Part(str(path), partial(_read_members, path, members), [path])
        return

    def copy(member: TarMember) -> Image:
        name = f"{member.name} in {path}"
        _check_length(name, member.size)
        return Image(name, label(member.name), member.read())

    for images in _batched(map(copy, found), _PART_COPIES):
        yield Part(str(path), partial(iter, images))


def is_compressed(path: Path) -> bool:
    """Returns whether the first bytes say so. ImageNet-v2's .tar.gz may be a plain tar."""
    with path.open("rb") as file:
        return file.read(6).startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))


def _file_parts(root: Path, files: Sequence[tuple[str, int]]) -> Iterator[Part]:
    for some in _batched(files, _PART_IMAGES):
        paths = [root / name for name, _ in some]
        yield Part(str(paths[0].parent), partial(_read_files, root, some), paths)


def _read_files(root: Path, files: Sequence[tuple[str, int]]) -> Iterator[Image]:
    for name, label in files:
        path = root / name
        _check_length(str(path), path.stat().st_size)
        yield Image(str(path), label, path.read_bytes(), (name, 0))


def _read_class_tar(path: Path, start: int, length: int, label: int) -> Iterator[Image]:
    found = filter(_is_image_member, tar_members(path, span=(start, length)))
    return _read_members(path, sorted(_member(path, member, label) for member in found))


def _read_members(path: Path, members: Sequence[_Member]) -> Iterator[Image]:
    with path.open("rb") as file:
        for name, start, length, label in members:
            encoded = os.pread(file.fileno(), length, start)
            yield Image(f"{name} in {path}", label, encoded, (path.name, start))


def _member(path: Path, member: TarMember, label: int) -> _Member:
    _check_length(f"{member.name} in {path}", member.size)
    return _Member(member.name, member.start, member.size, label)


def _check_length(name: str, length: int) -> None:
    if length > MAX_FILE_BYTES:
        raise InputError(
            f"{plain(name)} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for an image. "
            "Shrink it, or remove it."
        )


def _images(folder: Path) -> list[str]:
    names = _visible(folder)
    if others := [name for name in names if not _is_image(name)]:
        _log.warning(
            "%s: left out %d not named as JPEG or PNG, such as %s.",
            plain(folder),
            len(others),
            plain(others[0]),
        )
    return list(filter(_is_image, names))


def _visible(folder: Path) -> list[str]:
    return sorted(filter(_shown, os.listdir(folder)))  # noqa: PTH208


def _shown(name: str) -> bool:
    """Returns False for the hidden files that macOS and notebooks leave."""
    return not name.rpartition("/")[2].startswith((".", "__MACOSX"))


def _is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _is_image_member(member: TarMember) -> bool:
    return _is_image(member.name) and _shown(member.name)


def _batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])
