"""What a check concludes, and how that is shown."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from algorithmic_efficiency.io.terminal import plain

# In the order of the report.
CHECKS = (
    *("signatures", "batch sizes", "hyperparameters", "rules", "training"),
    *("NaNs", "loss", "compiling", "ranks", "resuming"),
)
_NAMES_SHOWN = 8


class Result(NamedTuple):
    status: Literal["ok", "FINDING", "not checked"]
    text: str


def passed(text: str) -> Result:
    return Result("ok", text)


def found(*problems: str) -> Result:
    """Returns a finding. Each problem is a sentence or two that ends with its remedy."""
    return Result("FINDING", " ".join(problems))


def not_checked(reason: str) -> Result:
    return Result("not checked", reason)


def listed(names: Iterable[str]) -> str:
    every = list(dict.fromkeys(names))
    shown, rest = ", ".join(every[:_NAMES_SHOWN]), len(every) - _NAMES_SHOWN
    return f"{shown} and {rest} more" if rest > 0 else shown


def describe(results: Mapping[str, Result]) -> str:
    return "\n".join(
        f"  {results[name].status:<13}{name:<17}{plain(' '.join(results[name].text.split()))}"
        for name in CHECKS
    )


def tally(results: Sequence[Result]) -> str:
    counts = collections.Counter(result.status for result in results)
    findings = {0: "No findings", 1: "1 finding"}.get(n := counts["FINDING"], f"{n} findings")
    return f"{findings}, {counts['ok']} passed, {counts['not checked']} not checked."
