"""The public files, chapter by chapter: a transcript file, and a FLAC file for each of its lines.

An archive is streamed and never unpacked, so no name in it decides where anything is written.
"""

import dataclasses
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from algorithmic_efficiency.data.prepare.archives import File, tar_members
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text
from algorithmic_efficiency.io.terminal import plain

_AUDIO, _TRANSCRIPTS = ".flac", ".trans.txt"
# The corpus's largest files have less than 1 MiB, and its largest chapters less than 100.
_MAX_FILE_BYTES = 16 << 20
_MAX_WAITING_BYTES = 1 << 30


@dataclasses.dataclass
class Chapter:
    # For messages.
    where: str
    # Both by utterance name.
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    audio: dict[str, Path | bytes] = dataclasses.field(default_factory=dict)

    def add(self, file_name: str, file: Path | bytes) -> None:
        if file_name.endswith(_AUDIO):
            self.audio[file_name.removesuffix(_AUDIO)] = file
            return
        where = f"{self.where}/{plain(file_name)}"
        content = File(file).read(_MAX_FILE_BYTES) if isinstance(file, Path) else file
        for number, line in enumerate(decoded_text(content, where).splitlines(), 1):
            if not line.strip():
                continue
            name, *words = line.split()
            if name in self.texts or not words:
                fault = "a second transcript" if words else "no words"
                raise InputError(
                    f"Line {number} of {where} has {fault} for {plain(name[:80])}. "
                    "Give each utterance one line: its name, a space and the words."
                )
            # Word processors curl apostrophes, and the corpus has only straight ones.
            self.texts[name] = " ".join(words).replace("\u2019", "'")

    @property
    def is_complete(self) -> bool:
        return self.texts.keys() == self.audio.keys()

    def checked(self) -> "Chapter":
        if silent := sorted(self.texts.keys() - self.audio.keys()):
            raise InputError(
                f"{self.where} has a transcript for {plain(silent[0][:80])}, but no {_AUDIO} file "
                "of that name. Restore the file, or delete its line."
            )
        if unread := sorted(self.audio.keys() - self.texts.keys()):
            raise InputError(
                f"{self.where} has {plain(unread[0])}{_AUDIO}, but no line for it in a "
                f"*{_TRANSCRIPTS} file. Restore the line, or delete the audio."
            )
        return self


def decoded_text(content: bytes, where: str) -> str:
    # DOS ends a file with Ctrl-Z.
    return text.decode(content, where, text.UNICODE).rstrip("\x1a")


def _is_wanted(file_name: str) -> bool:
    # macOS leaves a hidden twin beside each file that it copies.
    return file_name.endswith((_AUDIO, _TRANSCRIPTS)) and not file_name.startswith(".")


def files_below(folder: Path) -> list[Path]:
    """Returns a subset's audio and transcript files, which lie in SPEAKER/CHAPTER/ folders."""

    def entries(parent: Path | os.DirEntry[str]) -> list[os.DirEntry[str]]:
        with os.scandir(parent) as found:
            return sorted(found, key=lambda entry: entry.name)

    speakers = filter(os.DirEntry.is_dir, entries(folder))
    chapters = (entry for speaker in speakers for entry in entries(speaker) if entry.is_dir())
    return [Path(e.path) for chapter in chapters for e in entries(chapter) if _is_wanted(e.name)]


def of_files(files: Iterable[Path]) -> list[Chapter]:
    chapters: dict[Path, Chapter] = {}
    for path in files:
        chapters.setdefault(path.parent, Chapter(plain(path.parent))).add(path.name, path)
    return [chapter.checked() for chapter in chapters.values()]


def of_archive(path: Path, subset: str) -> Iterator[Chapter]:
    """Holds a chapter in memory until all its files have come by."""
    waiting: dict[str, Chapter] = {}
    sizes: dict[str, int] = {}
    for name, content in _members(path):
        folder, file_name = posixpath.split(name)
        if subset not in folder.split("/"):
            raise InputError(
                f"{path} holds {plain(name)}, which is not in {subset}. "
                "Give the archive the name that it was published under."
            )
        chapter = waiting.setdefault(folder, Chapter(f"{path}:{plain(folder)}"))
        chapter.add(file_name, content)
        sizes[folder] = sizes.get(folder, 0) + len(content)
        if chapter.is_complete:
            del sizes[folder]
            yield waiting.pop(folder)
        elif sum(sizes.values()) > _MAX_WAITING_BYTES:
            raise InputError(
                f"{path} has over {_MAX_WAITING_BYTES >> 30} GiB of incomplete chapters. "
                "Unpack it, and name the folder."
            )
    for chapter in waiting.values():
        chapter.checked()


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    for member in tar_members(path):
        if not _is_wanted(member.file_name):
            continue
        if member.size > _MAX_FILE_BYTES:
            raise InputError(
                f"{plain(member.name)} in {path} is larger than the limit of "
                f"{_MAX_FILE_BYTES >> 20} MiB. Check that this is LibriSpeech's archive."
            )
        yield member.name, member.read()
