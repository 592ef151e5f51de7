"""The leaderboard as Markdown, LaTeX and JSON."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from algorithmic_efficiency.config.score import UNITS
from algorithmic_efficiency.io.terminal import plain

from . import wording
from .bootstrap import CONFIDENCE
from .leaderboard import Leaderboard

FORMAT_VERSION = 1
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a line break, these two would be read as its arguments.
        "[": "{[}",
        "*": "{*}",
    }
)


def _tables(board: Leaderboard) -> dict[str, wording.Table]:
    tables = {"Leaderboard" if board.ranking else "Times": wording.main_table(board)}
    if board.ranking and len(wording.scored_with_data(board)) > 2:
        tables |= {f"{unit.capitalize()} to target": wording.times(board, unit) for unit in UNITS}
    return tables


def _remarks(board: Leaderboard) -> list[str]:
    rules = f"{board.benchmark}, scored on {board.config.score_on}."
    return [rules, *wording.alerts(board), *wording.speedup_notes(board), *board.notes]


def _markdown_text(text: str) -> str:
    # An underscore inside a word is not emphasis. The last two alternatives would become links.
    special = r"[\\`*\[\]<>|~&$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", plain(text))


def markdown(board: Leaderboard) -> str:
    parts = []
    for title, (header, rows) in _tables(board).items():
        lines = [list(map(_markdown_text, row)) for row in (header, *rows)]
        lines.insert(1, ["---"] * len(header))
        parts.append(f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join([*parts, *map(_markdown_text, _remarks(board))]) + "\n"


def latex(board: Leaderboard) -> str:
    return latex_tables(_remarks(board), _tables(board))


def latex_tables(remarks: Iterable[str], tables: Mapping[str, wording.Table]) -> str:
    """Returns bare tabular environments, which need no package."""
    parts = ["\n".join(f"% {plain(remark)}".replace("\\", "/") for remark in remarks)]
    for title, (header, rows) in tables.items():
        first, *body = (
            " & ".join(plain(cell).translate(_LATEX) for cell in row) + r" \\"
            for row in (header, *rows)
        )
        align = "".join("l" if name in ("Submission", "Workload") else "r" for name in header)
        lines = [rf"\begin{{tabular}}{{{align}}}", r"\hline", first, r"\hline", *body, r"\hline"]
        parts.append("\n".join([f"% {title}", *lines, r"\end{tabular}"]))
    return "\n\n".join(parts) + "\n"


def _strict(value: Any) -> Any:
    """Returns `value` with "inf" for a miss and None for no data, as JSON has no inf or NaN."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def as_json(board: Leaderboard) -> str:
    benchmark, config = board.benchmark, board.config
    content = {
        "format_version": FORMAT_VERSION,
        "benchmark_version": benchmark.version.name,
        "ruleset": benchmark.ruleset,
        "is_benchmark_score": bool(board.ranking) and not benchmark.unofficial_reasons,
        "score_on": config.score_on,
        "trial_rule": config.trial_rule,
        "integral": config.integral,
        "bootstrap": {
            "draws": config.bootstrap_draws,
            "seed": config.bootstrap_seed,
            "confidence": CONFIDENCE,
        },
        "baseline": board.baseline,
        "scored_workloads": benchmark.scored,
        "held_out": dict(benchmark.held_out),
        "targets": {name: _target(board, name) for name in board.workloads},
        "submissions": [_submission(board, i) for i in range(len(board.submissions))],
        "notes": board.notes,
        "findings": {kind.name.lower(): items for kind, items in board.findings},
    }
    return json.dumps(_strict(content), indent=1, allow_nan=False) + "\n"


def _target(board: Leaderboard, workload: str) -> dict[str, Any]:
    goal, budget = board.benchmark.goals[workload], board.benchmark.budgets[workload]
    return {
        "metric": goal.metric,
        "higher_is_better": goal.higher_is_better,
        "value": goal.validation_target,
        "budget_s": budget.seconds if math.isfinite(budget.seconds) else None,
        "budget_steps": budget.steps if budget.counts_steps else None,
        "step_hint": goal.step_hint or None,
    }


def _submission(board: Leaderboard, position: int) -> dict[str, Any]:
    name, rule = board.submissions[position], board.config.trial_rule
    entry = board.ranking[position] if board.ranking else None
    workloads = {}
    for workload in board.workloads:
        if cell := board.results.get((name, workload)):
            typical = cell.median_trial(board.config.score_on, rule)
            workloads[workload] = {
                **{unit: cell.median(unit, rule) for unit in UNITS},
                **{
                    f"{unit}_by_study": dict(zip(cell.studies, cell.costs(unit, rule), strict=True))
                    for unit in UNITS
                },
                "ratio": entry and entry.ratios.get(workload),
                "median_trial": f"{typical.trial.study}/{typical.trial.name}",
                "hyperparameters": typical.trial.hyperparameters,
            }
    return {
        "name": name,
        "rank": entry and entry.rank,
        "score": entry and entry.score,
        "interval": entry and entry.interval,
        "standard_deviation": entry and entry.deviation,
        "chance_to_beat": dict(entry.beats) if entry else {},
        "time_vs_baseline": entry and entry.time_vs_baseline,
        **({"time_vs_baseline_is": entry.time_vs_baseline_is} if entry and board.baseline else {}),
        "workloads": workloads,
    }
