"""Gaps and irregularities in the logs, collected so that each kind is reported once."""

import enum
from collections.abc import Iterator

from algorithmic_efficiency.io.terminal import plain


class Level(enum.Enum):
    # Listed in the report only.
    NOTE = "note"
    WARNING = "warning"
    # A warning, and an error under --strict.
    VIOLATION = "breach"


class Kind(enum.Enum):
    """In the order in which they are reported. The names are keys in the JSON that is written."""

    MIXED_HARDWARE = (
        Level.VIOLATION,
        "The folder mixes hardware, so times in seconds are not comparable",
    )
    MIXED_HARNESSES = (
        Level.VIOLATION,
        "The folder mixes harnesses, so times in seconds are not comparable",
    )
    MIXED_DATA = Level.VIOLATION, "Runs of one workload on different data"
    MIXED_RULESETS = Level.VIOLATION, "Runs of another ruleset than the one scored"
    MIXED_VERSIONS = Level.VIOLATION, "Runs of another benchmark version than the one scored"
    UNOFFICIAL = Level.VIOLATION, "Unofficial runs"
    OTHER_TARGET = (
        Level.VIOLATION,
        "Runs made for another target than the one scored (a run that stopped short is a miss)",
    )
    MISSING_WORKLOADS = Level.VIOLATION, "Missing workloads (each counts as a miss)"
    MISSING_STUDIES = Level.VIOLATION, "Missing studies (the median is over those present)"
    ONE_STUDY = Level.VIOLATION, "Too few studies"
    MISSING_TRIALS = Level.VIOLATION, "Missing trials (a study takes the best of those present)"
    SURPLUS = Level.VIOLATION, "More studies or trials than the rules allow (all were used)"
    UNREADABLE = Level.WARNING, "Trials without a usable log (skipped)"
    UNFINISHED = Level.WARNING, "Trials that did not finish (scored as far as they got)"
    OVER_BUDGET = Level.WARNING, "Targets reached beyond the budget (each counts as a miss)"
    DAMAGED = Level.WARNING, "Irregular files"
    TIMESTAMPED = Level.WARNING, "Folders with a timestamp (merged under the name without it)"
    IGNORED = Level.WARNING, "Ignored"
    UNSCORED = Level.NOTE, "Workloads outside the score"
    STRAY_TRIALS = Level.NOTE, "Trial folders outside any workload folder (ignored)"

    def __init__(self, level: Level, heading: str) -> None:
        self.level = level
        self.heading = heading

    @property
    def affects_ranking(self) -> bool:
        """Whether the ranking may compare unlike things, which a reader must see beside it."""
        return self.name.startswith("MIXED_") or self in (Kind.UNOFFICIAL, Kind.OTHER_TARGET)


class Findings:
    def __init__(self) -> None:
        self._items: dict[Kind, list[str]] = {}

    def add(self, kind: Kind, item: str) -> None:
        self._items.setdefault(kind, []).append(plain(item))

    def __iter__(self) -> Iterator[tuple[Kind, list[str]]]:
        return ((kind, self._items[kind]) for kind in Kind if kind in self._items)


def describe(kind: Kind, items: list[str], limit: int | None = None, rest: str = "") -> str:
    """Returns a heading and its items. Those past `limit` are only counted."""
    if len(items) == 1:
        return f"{kind.heading}: {items[0]}"
    shown = items[:limit]
    if len(shown) < len(items):
        shown.append(f"and {len(items) - len(shown)} more{rest}")
    return "\n  ".join([f"{kind.heading}:", *shown])
