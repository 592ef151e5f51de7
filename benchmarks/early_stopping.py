"""What --stop_when_beaten and --validation_only would have saved, by a replay of real logs.

    python -m benchmarks.early_stopping POOL

POOL is a folder of submissions, such as the external-tuning logs of the v0.5 competition. A study's
trials are taken to run one after another. Each log is cut where the option would have ended its
trial, and what is left is scored again, by the written rule. The logs do not time each
split, so an evaluation's time is shared out by the splits' numbers of examples.
"""

import dataclasses
import functools
import math
import sys
from pathlib import Path

import numpy as np

from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.rules import Budget
from algorithmic_efficiency.scoring import benchmark, folders, leaderboard, times
from algorithmic_efficiency.scoring.findings import Findings
from algorithmic_efficiency.scoring.trials import Pool, Trial


def cut(trial: Trial, end_s: float) -> Trial:
    kept = ~(trial.log.seconds > end_s)
    columns = {k: v[kept] for k, v in vars(trial.log).items() if isinstance(v, np.ndarray)}
    return dataclasses.replace(trial, log=dataclasses.replace(trial.log, **columns))


@functools.cache
def evaluations(root: Path, trial: Trial) -> tuple[np.ndarray, np.ndarray, float]:
    """At each evaluation the score and the evaluations' seconds so far, and validation's share."""
    folder = root / trial.submission / trial.study / f"{trial.workload}_{trial.framework}"
    log, _ = eval_log.read_columns(folder / trial.name / layout.EVALUATION_LOG)
    sizes = [log[f"{split}/num_examples"][0] for split in ("validation", "test")]
    sizes.append(registry.workload(trial.workload).num_eval_train_examples)
    return log["score"], log["accumulated_eval_time"], sizes[0] / sum(sizes)


def budgets(pool: Pool, rules: benchmark.Benchmark) -> dict[Trial, Budget]:
    """In the competition, all the trials of a workload had one budget."""
    return {trial: rules.budgets[trial.workload] for trial in pool.trials}


def replay(
    root: Path, pool: Pool, rules: benchmark.Benchmark, when_beaten: bool, at_target: bool
) -> tuple[Pool, float]:
    """The logs that would be left, and their hours of training and evaluating."""
    trials, spent_s = [], 0.0
    for cell in times.workload_results(pool, rules.goals, budgets(pool, rules)).values():
        for outcomes in cell.studies.values():
            best_s = math.inf
            for outcome in outcomes:
                hit_s = outcome.cost("seconds")
                end_s = min(
                    np.nanmax(outcome.trial.log.seconds),
                    best_s if when_beaten else math.inf,
                    hit_s if at_target else math.inf,
                )
                best_s = min(best_s, hit_s)
                scores_s, evaluating_s, share = evaluations(root, outcome.trial)
                evaluated_s = evaluating_s[scores_s <= end_s].max(initial=0)
                spent_s += end_s + evaluated_s * (share if at_target else 1)
                trials.append(cut(outcome.trial, end_s))
    left = tuple(trial for trial in trials if len(trial.log.seconds))
    return dataclasses.replace(pool, trials=left), spent_s / 3600


def scores(pool: Pool, rules: benchmark.Benchmark, config: ScoreConfig) -> dict[str, float]:
    cells = times.workload_results(pool, rules.goals, budgets(pool, rules))
    board = leaderboard.Leaderboard(
        pool=pool, benchmark=rules, config=config, results=cells, findings=Findings()
    )
    return {entry.submission: entry.score for entry in leaderboard.build(board).ranking}


def main(folder: Path) -> int:
    config = ScoreConfig(submission_directory=str(folder), trial_rule="fastest", bootstrap_draws=0)
    pool = folders.read_pool(config, {}, Findings())
    rules = benchmark.resolve(pool, config, None)
    expected, (_, whole_h) = scores(pool, rules, config), replay(folder, pool, rules, False, False)
    rows = []
    for name, *chosen in (
        ("neither", False, False),
        ("--stop_when_beaten", True, False),
        ("--validation_only", False, True),
        ("both", True, True),
    ):
        left, hours = replay(folder, pool, rules, *chosen)
        same = scores(left, rules, config) == expected
        rows.append((name, f"{hours:,.0f}", f"{1 - hours / whole_h:.1%}", same))
    print(terminal.table(("option", "hours", "saved", f"same {len(expected)} scores"), rows))
    return 0 if all(row[-1] for row in rows) else 1


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
