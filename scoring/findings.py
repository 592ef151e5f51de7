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
    MIXED_CODE = Level.VIOLATION, "Different code under one name"
    MIXED_BUDGETS = (
        Level.VIOLATION,
        "Runs of one workload with different budgets (each is held to its own)",
    )
    MIXED_RULESETS = Level.VIOLATION, "Runs of another ruleset than the one scored"
    MIXED_VERSIONS = Level.VIOLATION, "Runs of another benchmark version than the one scored"
    UNOFFICIAL = Level.VIOLATION, "Unofficial runs"
    OTHER_TARGET = (
        Level.VIOLATION,
        "Runs made for another target than the one scored (a run that stopped short is a miss)",
    )
    OTHER_BUDGET = Level.VIOLATION, "Runs made with another budget than the one scored"
    REPEATED_SEED = Level.VIOLATION, "Studies that share a seed, and so are not independent"
    CHANGED_LOG = (
        Level.VIOLATION,
        "Logs that disagree with their trial's other files (scored as they are; "
        "resuming a trial restores its log from its checkpoint)",
    )
    UNFINISHED = Level.VIOLATION, "Trials that did not finish (scored as far as they got)"
    KILLED = Level.VIOLATION, "Trials that were killed (each counts as a miss until it is resumed)"
    CRASHED = Level.WARNING, "Trials that crashed or hung (each counts as a miss)"
    DISTURBED_CLOCK = Level.WARNING, "Trials whose seconds are not reliable"
    MISSING_WORKLOADS = Level.VIOLATION, "Missing workloads (each counts as a miss)"
    MISSING_STUDIES = Level.VIOLATION, "Missing studies (the median is over those present)"
    ONE_STUDY = Level.VIOLATION, "Too few studies"
    MISSING_TRIALS = Level.VIOLATION, "Missing trials (a study takes the best of those present)"
    SURPLUS = Level.VIOLATION, "More studies or trials than the rules allow (all were used)"
    UNREADABLE = Level.WARNING, "Trials without a usable log (skipped)"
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
        """Whether a reader has to see this beside the ranking, in order not to misread it."""
        return self.name.startswith(("MIXED_", "OTHER_")) or self in (
            *(Kind.UNOFFICIAL, Kind.REPEATED_SEED, Kind.CHANGED_LOG, Kind.DISTURBED_CLOCK),
            *(Kind.UNFINISHED, Kind.KILLED, Kind.CRASHED),
        )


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
