"""Whether `algoeff compare` can be believed.

    python -m benchmarks.compare_validity agreement   # the reference results against published ones
    python -m benchmarks.compare_validity disguised   # AdamW under other names and default rates
    python -m benchmarks.compare_validity scale       # twice the width, and four times the steps

The first takes a second, the second as long as four comparisons, and the third an hour, each on one
core. Trials stay in runs/validity, so the same command continues.
"""

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from algorithmic_efficiency import api
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results import tuned
from algorithmic_efficiency.scoring import intervals
from algorithmic_efficiency.scoring.comparison import wording
from algorithmic_efficiency.scoring.comparison.board import ALL, Board

LM, GRAPH, CONV = "lm_laptop", "graph_laptop", "conv_laptop"
LOSS = "validation/loss"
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


def agreement(_folder: Path, _names: Sequence[str]) -> None:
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
    trials = api.compare(experiment_dir=folder, framework="pytorch", parallel=1, **options).trials
    print(f"{len(trials)} trials, with {trials['submission_cpu_s'].sum():.0f} CPU s of training")
    return pd.read_csv(folder / "results" / "compare.csv").query("workload == @ALL")


def disguised(folder: Path, names: Sequence[str]) -> None:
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
    for name in names or submissions:
        (row,) = compare(folder / name, submissions={name: submissions[name]}).itertuples()
        holds = 0.9 <= row.speedup <= 1.1 and row.low <= 1 <= row.high
        print(f"{name}: {row.speedup:.3f} ({row.low:.3f} to {row.high:.3f}), holds: {holds}\n")


def scale(folder: Path, names: Sequence[str]) -> None:
    """Each starts from its reference winner, tries three rates on one seed, and gets two more."""
    finals = {}
    for name in names or (tuned.BASELINE, "muon", "soap", "nesterov"):
        winner = tuned.references()[name].workloads[LM].runs[0]
        steps, hparams = 4 * winner.steps, dict(winner.hparams)
        # As on AdamW's ladder, what is relative to the length of the run stays so.
        if "weight_decay" in winner.changes:
            hparams["weight_decay"] /= 4
        if "precondition_frequency" in hparams:
            hparams["precondition_frequency"] *= 4
        rate = hparams.pop("learning_rate")
        sweep = functools.partial(
            api.sweep,
            submissions=name,
            workloads=LM,
            framework="pytorch",
            workload_options={"width": 128},
            steps=steps,
            hparams=hparams,
            parallel=1,
            experiment_dir=folder / name,
        )
        trials = sweep(grid={"learning_rate": [rate, rate / 2, rate / 4]}, num_seeds=1).trials
        by_rate = trials[trials["study"] == trials["study"].min()].set_index("learning_rate")[LOSS]
        best = by_rate.idxmin()
        trials = sweep(grid={"learning_rate": [best]}, num_seeds=3).trials
        finals[name] = trials[trials["learning_rate"] == best].set_index("seed")[LOSS]
        print(f"{name}: by rate {by_rate.round(4).to_dict()}, by seed {finals[name].tolist()}")
    for name in finals.keys() - {tuned.BASELINE} if tuned.BASELINE in finals else ():
        mean, low, high = intervals.of_mean((finals[name] - finals[tuned.BASELINE]).to_numpy())
        holds = low > 0 if name == "nesterov" else high < 0
        print(f"{name} minus AdamW: {mean:+.3f} ({low:+.3f} to {high:+.3f}), holds: {holds}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (agreement, disguised, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("names", nargs="*", help="the part to run, for several commands at once")
    parser.add_argument("--folder", type=Path, default=Path("runs/validity"))
    arguments = parser.parse_args()
    checks[arguments.check](arguments.folder / arguments.check, arguments.names)
