"""Looks through folders of results, and tells whose trials they hold."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import layout, study_notes

# A submission without study folders counts as this one study.
ONLY_STUDY = layout.study_name(0)
_CLUTTER = re.compile(r"\..*|.*\.(log|lock)|checkpoint_.*|__MACOSX|Thumbs\.db", re.DOTALL)


def natural_order(name: str) -> list[Any]:
    """Returns a sort key that puts trial_2 before trial_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def listing(folder: Path) -> tuple[list[Path], list[str]]:
    """Returns the subfolders and the files' names, without what runs and desktops leave around."""
    try:
        with os.scandir(folder) as scan:
            entries = {e.name: e.is_dir() for e in scan if not _CLUTTER.fullmatch(e.name)}
    except FileNotFoundError:
        # A run in progress may have removed it.
        return [], []
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    names = sorted(entries, key=natural_order)
    return [folder / n for n in names if entries[n]], [n for n in names if not entries[n]]


def submission_name(folder: Path) -> str:
    """Returns the folder's name without what --append_timestamp adds."""
    return re.sub(rf"(?s)(?<=.){layout.TIMESTAMP}$", "", folder.name)


def submission_and_study(folder: Path) -> tuple[str, str]:
    """Returns the submission and the study that the workload folders in `folder` belong to."""
    if study := layout.STUDY_FOLDER.fullmatch(folder.name):
        return submission_name(folder.parent), study[1]
    return submission_name(folder), ONLY_STUDY


def as_named(path: Path) -> Path:
    """Returns the absolute path, or for a log its trial's folder. A link keeps its own name."""
    folder = Path(os.path.abspath(path))  # noqa: PTH100
    return folder.parent if folder.name == layout.EVALUATION_LOG else folder


def find_all(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields every folder at any depth that is named as a trial or holds an evaluation log.

    That includes the folder of a study's trial that crashed before it could create it.

    Args:
        folder: Where to start. It may be such a folder itself.
        ancestors: The resolved folders above it, so that a link to one is not followed for ever.
    """
    children, names = listing(folder)
    has_trials = any(layout.TRIAL_FOLDER.fullmatch(child.name) for child in children)
    is_trial = layout.EVALUATION_LOG in names or layout.TRIAL_FOLDER.fullmatch(folder.name)
    if is_trial and not has_trials:
        yield folder
    elif (resolved := folder.resolve()) not in ancestors:
        if not ancestors or folder.is_symlink() or (folder / layout.STUDY_RECORDS).is_dir():
            yield from study_notes.failed_without_folder(folder)
        for child in children:
            yield from find_all(child, (*ancestors, resolved))
