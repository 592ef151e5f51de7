"""How much the seed matters in finished studies, and how much of their time went on batches.

    python -m benchmarks.mini_spread EXPERIMENT_DIR...

A spread is the standard deviation of the studies' steps to the target over their mean. It is left
out where a study missed. The last row is the median over the workloads.
"""

import json
import math
import statistics
import sys
from pathlib import Path

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results import eval_log, layout


def input_share(folder: Path, submission: str, workload: str) -> float:
    waited = charged = 0.0
    for log in folder.glob(f"{submission}/*/{workload}_*/*/{layout.EVALUATION_LOG}"):
        columns, _ = eval_log.read_columns(log)
        waited += columns["accumulated_input_time"][-1]
        charged += columns["score"][-1]
    return waited / charged


def describe(folder: Path) -> str:
    board = json.loads((folder / "scores" / "leaderboard.json").read_text())
    workloads, columns = board["scored_workloads"], {}
    for entry in board["submissions"]:
        cells, spreads = [], []
        for workload in workloads:
            steps = list(map(float, entry["workloads"][workload]["steps_by_study"].values()))
            cells.append(" ".join(f"{count:.0f}".replace("inf", "-") for count in steps))
            if len(steps) > 1 and all(map(math.isfinite, steps)):
                spreads.append(statistics.stdev(steps) / statistics.mean(steps))
                cells[-1] += f" ({spreads[-1]:.0%})"
        columns[entry["name"]] = [*cells, f"{statistics.median(spreads):.1%}" if spreads else "-"]
    shares = {
        workload: [input_share(folder, name, workload) for name in columns]
        for workload in workloads
    }
    inputs = [f"{min(share):.1%} to {max(share):.1%}" for share in shares.values()]
    rows = zip([*workloads, "median spread"], *columns.values(), [*inputs, ""], strict=True)
    return terminal.table(("steps by study", *columns, "batches' share"), rows)


if __name__ == "__main__":
    print(*(describe(Path(folder)) for folder in sys.argv[1:]), sep="\n\n")
