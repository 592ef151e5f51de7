"""A comparison in words and tables, for the terminal, the report and LaTeX alike."""

import math

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results.tuned import BASELINE, STANDARD_NAMES

from ..sweep.wording import INTERVAL, value
from ..wording import Table
from . import speedups
from .board import ALL, Board, Standing, edges
from .speedups import Speedup

LIMITS = (
    "These are small models and short runs. They can suggest the order of optimizers at scale, but "
    "not the size of a gain, which tends to shrink as models grow."
)


def speedup(found: Speedup, *, with_interval: bool = True) -> str:
    if not found.is_known:
        return "-"
    text = f"{found.bound} {found.value:.2f}".strip()
    if not with_interval or found.low == found.high or found.value in (found.low, found.high):
        return text
    return f"{text} ({_interval(found)})"


def _interval(found: Speedup) -> str:
    if math.isinf(found.high):
        return f"above {found.low:.2f}" if found.low else "any"
    return f"{found.low:.2f} to {found.high:.2f}" if found.low else f"below {found.high:.2f}"


def ratio(number: float) -> str:
    return "-" if math.isnan(number) else f"{number:.2f}"


def verdict(standing: Standing) -> str:
    """Returns the answer to "is it better?" in one sentence."""
    found, name = standing.speedups[ALL], standing.name
    if not standing.is_tuned:
        name += ", which has nothing to tune and ran as it is,"
    if not found.is_known:
        return f"{name} cannot be given a speed-up, since AdamW does not improve with more steps."
    figure = f"{speedup(found, with_interval=False)} ({INTERVAL}: {_interval(found)})"
    if found.low <= 1 <= found.high:
        return f"{name} shows no measurable difference from tuned AdamW: its speed-up is {figure}."
    word = "better" if found.low > 1 else "worse"
    return f"{name} is {word} than tuned AdamW: its speed-up in training data is {figure}."


def costs(standing: Standing) -> str:
    step, state = (standing.ratio(ALL, name) for name in ("step_cost", "optimizer_state_bytes"))
    parts = [
        *([] if math.isnan(step) else [f"a step takes about {step:.1f} times AdamW's time"]),
        *([] if math.isnan(state) else [f"its state takes {state:.2f} times AdamW's memory"]),
    ]
    return f"On these models, {', and '.join(parts)}." if parts else ""


def place(board: Board, standing: Standing) -> str:
    """Returns where it stands among the bundled algorithms, if there are results for any."""
    found = standing.speedups[ALL]
    bundled = {BASELINE, *(rival.name for rival in board.compared.rivals)} - {standing.name}
    others = [one for one in board.ranking if one.name in bundled]
    if len(others) < 2 or not found.is_known:
        return ""
    ahead = [one.name for one in others if one.speedups[ALL].value > found.value]
    behind = [one.name for one in others if one.name not in ahead]
    neighbours = [
        *(f"after {name}" for name in ahead[-1:]),
        *(f"before {name}" for name in behind[:1]),
    ]
    return (
        f"Beside {len(others)} bundled algorithms it takes place {len(ahead) + 1}, "
        f"{' and '.join(neighbours)}."
    )


def handicap(standing: Standing) -> str:
    """Returns a sentence if the search had fewer hyperparameters to work with than AdamW's had."""
    run = next(iter(standing.runs.values()))
    lacking = [label for label, names in STANDARD_NAMES.items() if not run.start.keys() & names]
    if not (standing.is_tuned and lacking):
        return ""
    return (
        f"It offers no {' or '.join(lacking)}, which AdamW has had tuned. If it has such a value, "
        "make that a hyperparameter, or name it with --tune."
    )


def sentences(board: Board, standing: Standing) -> list[str]:
    found = verdict(standing), costs(standing), place(board, standing), handicap(standing)
    return list(filter(None, found))


def by_workload(board: Board) -> Table:
    """Returns the rows of the submissions that were asked for."""
    header = [
        "Submission",
        "Workload",
        f"Speed-up ({INTERVAL})",
        "Step cost",
        "State size",
        "Peak memory",
    ]
    shown = [*board.workloads, ALL] if board.workloads[1:] else board.workloads
    rows = [
        [
            standing.name,
            workload,
            speedup(standing.speedups[workload]),
            *(
                ratio(standing.ratio(workload, cost))
                for cost in ("step_cost", "optimizer_state_bytes")
            ),
            _peak_memory(standing, workload),
        ]
        for standing in board.asked
        for workload in shown
    ]
    return Table(header, rows)


def _peak_memory(standing: Standing, workload: str) -> str:
    runs = [run for name, run in standing.runs.items() if workload in (name, ALL)]
    most = max(run.peak_memory_bytes or 0 for run in runs)
    return f"{most / 2**20:,.0f} MiB" if most else "-"


def leaderboard(board: Board) -> Table:
    each = board.workloads if board.workloads[1:] else []
    rows = [
        [
            standing.name if standing.is_tuned else f"{standing.name} (not tuned)",
            speedup(standing.speedups[ALL]),
            *(speedup(standing.speedups[name], with_interval=False) for name in each),
            ratio(standing.ratio(ALL, "step_cost")),
        ]
        for standing in board.ranking
    ]
    return Table(["Submission", f"Speed-up ({INTERVAL})", *each, "Step cost"], rows)


def settings(standing: Standing, workload: str) -> list[tuple[str, str, str]]:
    """Returns the winner's values: each name, its value, and its edge if it is on one."""
    run = standing.runs[workload]
    on_edge = edges(run)
    return [(name, value(found), on_edge.get(name, "")) for name, found in run.hparams.items()]


def warnings(board: Board) -> list[str]:
    found = list(board.compared.warnings)
    for workload, ladder in board.compared.baseline.workloads.items():
        if len(rungs := speedups.usable_rungs(ladder)) < len(ladder.runs):
            found.append(
                f"On {workload}, AdamW improves with length only from {rungs[0].steps} to "
                f"{rungs[-1].steps} steps, which limits the speed-ups. Try other --steps."
            )
    for standing in board.asked:
        for workload, run in standing.runs.items():
            subject = f"{standing.name} on {workload}"
            if lost := run.finals.count(None):
                found.append(
                    f"{subject} has diverged on {lost} of {len(run.finals)} new seeds, and so "
                    "counts as the lowest speed-up that can be measured."
                )
            if side := edges(run).get("learning_rate"):
                found.append(f"The learning rate of {subject} is the {side} that was tried.")
            if errors := [trial.error for trial in run.trials if trial.error]:
                found.append(
                    f"{len(errors)} tuning trial(s) of {subject} have crashed, and count as bad "
                    f"settings: {errors[0]}. Add --retry_failed to run them again."
                )
    return found


def for_terminal(board: Board) -> str:
    tables = [terminal.table(*by_workload(board))]
    if len(board.ranking) > 2:
        tables.insert(0, terminal.table(*leaderboard(board)))
    verdicts = ["\n".join(map(terminal.plain, sentences(board, one))) for one in board.asked]
    return "\n\n".join([*tables, *verdicts])
