"""What a trial's result rests on besides its options: the user's files, and packages' versions.

A trial learns of these as it runs, since a function may import or read something at any step. So
two trials agree if every dependency that both of them have is the same in both.
"""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, json_files, text

FORMAT_VERSION = 1
# How each refusal begins. The scorer tells such a trial from a crash by it.
CODE_CHANGED = "The code has changed"
_REMEDY = "The file is damaged. Restore it, or use another folder."

Owner: TypeAlias = Literal["submission", "workload"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dependency:
    owner: Owner
    # "file" is in the owner's folder, and "outside" is a module of the user's somewhere else.
    # "bundled" is a file of a bundled algorithm, whose revision decides whether it has changed.
    # "written" is a file in the folder that the submission writes itself, so it may change.
    kind: Literal["file", "outside", "bundled", "package", "written"]
    # A path inside the owner's folder or the import path, or the name of a distribution.
    name: str
    # A hash of the file, or the package's version.
    fingerprint: str
    # Where an outside module was.
    path: str | None = None

    @property
    def label(self) -> str:
        """What messages call it. No two dependencies of a trial have the same label."""
        noun = {"package": "package", "outside": "module"}.get(self.kind, "file")
        return f"the {self.owner}'s {noun} {self.name}"

    @property
    def label_if_moved(self) -> str:
        """The label of a module of this name on the other side of the owner's folder."""
        if self.kind in ("file", "outside") and self.name.endswith(".py"):
            return dataclasses.replace(
                self, kind="outside" if self.kind == "file" else "file"
            ).label
        return self.label


# By their labels.
Dependencies: TypeAlias = dict[str, Dependency]


def refuse_changes(
    then: Mapping[str, Dependency], now: Mapping[str, Dependency], since: str, way_on: str
) -> None:
    """Raises InputError that lists what has changed `since` some trials began, if anything has."""
    pairs = [(old, new) for old, new in changed_dependencies(then, now) if old.kind != "bundled"]
    if not pairs:
        return
    changed = [old for old, _ in pairs]
    lines = [f"\n  {d.label} was {d.fingerprint}, and is now {new.fingerprint}" for d, new in pairs]
    undo = []
    if pins := [f"{d.name}=={d.fingerprint}" for d in changed if d.kind == "package"]:
        undo.append(f"Run `pip install {' '.join(pins)}`")
    if len(pins) < len(changed):
        undo.append("Restore the earlier files from a trial's folder `source`")
    raise InputError(
        f"{CODE_CHANGED} since {since}:{''.join(lines)}\n{'. '.join(undo)}, or {way_on}."
    )


def changed_dependencies(
    then: Mapping[str, Dependency], now: Mapping[str, Dependency]
) -> list[tuple[Dependency, Dependency]]:
    """Returns the old and the new of each that `now` has with another fingerprint."""
    pairs = []
    for old in then.values():
        # The same import may now lead into the owner's folder, or out of it.
        moved = None if old.label_if_moved in then else now.get(old.label_if_moved)
        new = moved or now.get(old.label, old)
        if new.fingerprint != old.fingerprint and "written" not in (old.kind, new.kind):
            pairs.append((old, new))
    return pairs


def additions(known: Mapping[str, Dependency], found: Mapping[str, Dependency]) -> Dependencies:
    """Returns those of `found` that `known` lacks, or that have turned out to be written."""
    return {
        label: one
        for label, one in found.items()
        if label not in known or (one.kind == "written" and known[label].kind != "written")
    }


@dataclasses.dataclass(frozen=True)
class _Content:
    dependencies: list[Dependency]


@dataclasses.dataclass(frozen=True)
class SharedDependencies:
    """A study's files of all that its trials have depended on, which every trial reads and extends.

    Args:
        paths: The file for the trial's submission, and the one for its workload.
    """

    paths: Mapping[Owner, Path]

    since = "the study's earlier trials began"
    way_on = "enter the submission as NEW_NAME=PATH, or choose another --experiment_dir"

    def read(self) -> Dependencies:
        found: Dependencies = {}
        for path in self.paths.values():
            with contextlib.suppress(text.MissingFileError):
                content = json_files.read(
                    path, _Content, limit_mib=64, newest_version=FORMAT_VERSION, remedy=_REMEDY
                )
                found |= {dependency.label: dependency for dependency in content.dependencies}
        return found

    def extend(self, found: Dependencies) -> None:
        """Adds a trial's dependencies, and raises InputError if another trial's were different."""
        for owner, path in self.paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.locked(path.with_name(f".{path.name}.lock"), wait_s=None):
                known = SharedDependencies({owner: path}).read()
                refuse_changes(known, found, self.since, self.way_on)
                own = {label: one for label, one in found.items() if one.owner == owner}
                if added := additions(known, own):
                    listed = [vars(one) for one in (known | added).values()]
                    json_files.write(
                        path, {"format_version": FORMAT_VERSION, "dependencies": listed}
                    )
