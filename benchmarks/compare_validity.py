"""Whether `algoeff compare` can be believed.

    python -m benchmarks.compare_validity agreement   # the reference results against published ones
    python -m benchmarks.compare_validity disguised   # AdamW under other names and default rates
    python -m benchmarks.compare_validity scale       # twice the width, and four times the steps

The first takes a second, the second as long as four comparisons, and the third hours. Trials stay
in runs/validity, so the same command continues.
"""

import argparse
from pathlib import Path

import pandas as pd

from algorithmic_efficiency import api
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results import tuned
from algorithmic_efficiency.scoring.comparison import wording
from algorithmic_efficiency.scoring.comparison.board import ALL, Board

LM, GRAPH, CONV = "lm_laptop", "graph_laptop", "conv_laptop"
# What holds at scale: the algorithm, the workload, and whether it is ahead, behind or level.
FACTS = (
    ("muon", LM, "ahead"),
    ("soap", LM, "ahead"),
    ("shampoo", ALL, "ahead"),
    ("muon", GRAPH, "ahead"),
    ("nesterov", LM, "behind"),
    ("heavy_ball", LM, "behind"),
    ("nadamw", LM, "level"),
    ("lion", LM, "level"),
)
DISGUISE = """
import torch
from algorithmic_efficiency.submissions.pytorch import define_submission

def make(model, h):
    betas = getattr(h, "beta1", 0.9), getattr(h, "beta2", 0.999)
    decay = getattr(h, "weight_decay", 0.01)
    return torch.optim.AdamW(model.parameters(), h.learning_rate, betas, weight_decay=decay)

define_submission(globals(), make, {defaults})
"""


def reference_board() -> Board:
    references = tuned.references()
    baseline = references.pop(tuned.BASELINE)
    nothing = {"rivals": [], "confirmations": {}, "computed": [], "warnings": []}
    return Board(tuned.Compared(baseline=baseline, submissions=[*references.values()], **nothing))


def agreement(_: Path) -> None:
    board = reference_board()
    speedups = {standing.name: standing.speedups for standing in board.asked}
    print(terminal.table(*wording.leaderboard(board)), end="\n\n")
    rows = []
    for name, workload, expected in FACTS:
        if found := speedups.get(name, {}).get(workload):
            holds = {
                "ahead": found.low > 1,
                "behind": found.high < 1,
                "level": 0.8 <= found.value <= 1.25,
            }
            rows.append(
                (f"{name} is {expected} on {workload}", wording.speedup(found), holds[expected])
            )
    pairs = [("shampoo", ALL, "nadamw", ALL)]
    pairs += [(name, CONV, name, LM) for name in ("nesterov", "heavy_ball")]
    for name, workload, other, elsewhere in pairs:
        if {name, other} <= speedups.keys():
            first, second = speedups[name][workload], speedups[other][elsewhere]
            figures = f"{wording.speedup(first)} against {wording.speedup(second)}"
            fact = f"{name} on {workload} is ahead of {other} on {elsewhere}"
            rows.append((fact, figures, first.low > second.high))
    print(terminal.table(("fact", "speed-up", "holds"), rows))


def compare(folder: Path, **options: object) -> pd.DataFrame:
    trials = api.compare(experiment_dir=folder, framework="pytorch", **options).trials
    print(f"{len(trials)} trials, with {trials['submission_cpu_s'].sum():.0f} CPU s of training")
    return pd.read_csv(folder / "results" / "compare.csv").query("workload == @ALL")


def disguised(folder: Path) -> None:
    """The last one offers only its rate, and so shows what AdamW gains from the other values."""
    folder.mkdir(parents=True, exist_ok=True)
    submissions = {"named": "torch.optim:AdamW"}
    others = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01}
    for name, defaults in (
        ("too_high", {"learning_rate": 0.2, **others}),
        ("too_low", {"learning_rate": 0.0002, **others}),
        ("only_the_rate", {"learning_rate": 0.02}),
    ):
        (folder / f"{name}.py").write_text(DISGUISE.format(defaults=defaults))
        submissions[name] = str(folder / f"{name}.py")
    for name, submission in submissions.items():
        (row,) = compare(folder / name, submissions={name: submission}).itertuples()
        holds = 0.9 <= row.speedup <= 1.1 and row.low <= 1 <= row.high
        print(f"{name}: {row.speedup:.3f} ({row.low:.3f} to {row.high:.3f}), holds: {holds}\n")


def scale(folder: Path) -> None:
    steps = tuned.references()[tuned.BASELINE].workloads[LM].runs[0].steps
    larger = {"workloads": LM, "workload_options": {"width": 128}, "steps": 4 * steps}
    for row in compare(folder, submissions="muon,soap,nesterov", **larger).itertuples():
        holds = row.high < 1 if row.submission == "nesterov" else row.low > 1
        print(
            f"{row.submission}: {row.speedup:.2f} ({row.low:.2f} to {row.high:.2f}), holds: {holds}"
        )


if __name__ == "__main__":
    checks = {check.__name__: check for check in (agreement, disguised, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--folder", type=Path, default=Path("runs/validity"))
    arguments = parser.parse_args()
    checks[arguments.check](arguments.folder / arguments.check)
