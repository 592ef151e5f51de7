"""`.study/sweep.json`: the point of the grid for which each trial of a sweep stands.

A point keeps its number for good, so a wider grid finds the trials that it already has.
"""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from algorithmic_efficiency.config import values
from algorithmic_efficiency.io import json_files, text
from algorithmic_efficiency.results import layout
from algorithmic_efficiency.results.layout import TrialPath

FORMAT_VERSION = 1
_REMEDY = "The file is damaged. Restore it, or use another folder."


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepPoint:
    """What one trial is asked to do. Whatever is as it would be anyway is left out."""

    steps: int
    batch_size: int | None = None
    eval_period_steps: int | None = None
    model: dict[str, Any] = dataclasses.field(default_factory=dict)
    hparams: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Its value on every axis that a command has had, defaults included. These become columns.
    columns: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def key(self) -> str:
        """A text that two points share only if they train alike."""
        model, hparams = (
            sorted((name, values.key_of(value)) for name, value in named.items())
            for named in (self.model, self.hparams)
        )
        return repr((self.steps, self.batch_size, self.eval_period_steps, model, hparams))


@dataclasses.dataclass
class SweepRecord:
    # By submission and then by workload. Point k, counted from 1, is in the folders trial_<k>.
    points: dict[str, dict[str, list[SweepPoint]]] = dataclasses.field(default_factory=dict)

    def write(self, sweep_folder: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        json_files.write(sweep_folder / layout.SWEEP_FILE, fields)


def read(sweep_folder: Path) -> SweepRecord:
    """Returns the record, which is empty if the folder holds no sweep."""
    try:
        return json_files.read(
            sweep_folder / layout.SWEEP_FILE,
            SweepRecord,
            limit_mib=64,
            newest_version=FORMAT_VERSION,
            remedy=_REMEDY,
        )
    except text.MissingFileError:
        return SweepRecord()


def columns_of(trial_folder: Path) -> dict[str, Any]:
    """Returns the trial's value on each axis, or nothing if it is not a trial of a sweep."""
    resolved = trial_folder.resolve()
    try:
        path = TrialPath.parse("/".join(resolved.parts[-4:]))
        sweep_folder = resolved.parents[3]
        stamp = (sweep_folder / layout.SWEEP_FILE).stat()
    except (ValueError, IndexError, OSError):
        return {}
    record = _read_once(sweep_folder, stamp.st_ino, stamp.st_mtime_ns, stamp.st_size)
    points = record.points.get(path.submission, {}).get(path.workload, [])
    return dict(points[path.trial - 1].columns) if 0 < path.trial <= len(points) else {}


@functools.lru_cache(maxsize=1)
def _read_once(sweep_folder: Path, *version_of_file: int) -> SweepRecord:
    return read(sweep_folder)
