"""One HTML page with everything in it: no script, and nothing to fetch."""

import base64
import json
import math
from importlib import resources
from typing import Any, NamedTuple

import jinja2

from algorithmic_efficiency import __version__
from algorithmic_efficiency.config.score import UNITS
from algorithmic_efficiency.io.terminal import plain

from . import drawing, figures, profiles, wording
from .findings import Level
from .leaderboard import STEPS_CAVEAT, Leaderboard


class _Time(NamedTuple):
    text: str
    detail: str
    # The CSS class, and for a ranked time how close it is to the best, from 0 to 1.
    kind: str
    closeness: float = 0


def render(board: Leaderboard, drawn: figures.Figures) -> str:
    config = board.config
    units = sorted(UNITS, key=lambda unit: unit != config.score_on)
    return fill(
        "report.html",
        board=board,
        benchmark=board.benchmark,
        config=config,
        drawn=drawn,
        wording=wording,
        styles={name: drawing.line_style(i) for i, name in enumerate(board.submissions)},
        max_lines=drawing.MAX_LINES,
        units=units,
        steps_caveat=None if board.counts_batches else STEPS_CAVEAT,
        time=lambda name, workload, unit: _time(board, name, workload, unit),
        best_trials={workload: _best_trials(board, workload) for workload in board.workloads},
        hardware=sorted({t.record.hardware for t in board.pool.trials if t.record.hardware}),
        warnings=[(kind, items) for kind, items in board.findings if kind.level is not Level.NOTE],
    )


def fill(template: str, **values: Any) -> str:
    """Returns one of this package's pages. Whatever text is among the values stays text."""
    folder = resources.files(__package__)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters["data_url"] = _data_url
    css = (folder / "report.css").read_text("utf-8")
    page = environment.from_string((folder / template).read_text("utf-8"))
    return page.render(css=css, version=__version__, **values)


def _data_url(picture: drawing.Picture) -> str:
    # As an image, a figure cannot restyle the page or clash with another figure's ids.
    return "data:image/svg+xml;base64," + base64.b64encode(picture.svg).decode()


def _time(board: Leaderboard, name: str, workload: str, unit: str) -> _Time:
    value = board.median(name, workload, unit)
    text = wording.median(board, name, workload, unit)
    if math.isnan(value):
        return _Time(text, "", "absent")
    cell = board.results[name, workload]
    best = cell.best_trials(unit, board.config.trial_rule)
    detail = "; ".join(
        f"{study}: {wording.cost(outcome, unit)}"
        for study, outcome in zip(cell.studies, best, strict=True)
    )
    if math.isinf(value):
        return _Time(text, detail, "absent")
    entry = next((s for s in board.ranking if s.submission == name), None)
    if not entry or workload not in entry.ratios or unit != board.config.score_on:
        return _Time(text, detail, "plain")
    if (ratio := entry.ratios[workload]) > profiles.MAX_RATIO:
        return _Time(text, detail, "cancelled")
    closeness = (profiles.MAX_RATIO - ratio) / (profiles.MAX_RATIO - 1)
    return _Time(text, detail, "best" if ratio == 1 else "plain", closeness)


def _best_trials(board: Leaderboard, workload: str) -> list[dict[str, Any]]:
    """Returns the trials that the curves show."""
    rows = []
    for name in board.submissions:
        if cell := board.results.get((name, workload)):
            result = cell.median_trial(board.config.score_on, board.config.trial_rule)
            settings = result.trial.hyperparameters
            rows.append(
                {
                    "name": name,
                    "trial": f"{result.trial.study}/{result.trial.name}",
                    "costs": [wording.cost(result, unit) for unit in UNITS],
                    "best": wording.best_value(board, name, workload),
                    "settings": [(key, _setting(value)) for key, value in settings.items()],
                }
            )
    return rows


def _setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)
