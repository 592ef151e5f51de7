"""Kills runs with SIGKILL at random moments, resumes them, and compares them with unbroken runs.

    python -m benchmarks.kills [KILLS]

The kills, 100 by default, are shared among both frameworks, one and two ranks, and three
algorithms. A third of them aim at a checkpoint that is being written.
"""

import itertools
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from algorithmic_efficiency.io import terminal
from tests.harness import FRAMEWORKS, Ranks, Records, run_arguments, run_ranks, saved_weights

ALGORITHMS = ("nadamw", "schedule_free", "shampoo")
STEPS_PER_KILL = 30


def kill_once(folder: Path, ranks: int, settings: dict[str, Any], dice: random.Random) -> str:
    """Launches or resumes the run, kills a rank, and says what the kill met."""

    def saving() -> bool:
        return any(path not in stale for path in folder.glob("test/*/*/checkpoint_*/.*.partial"))

    stale = set(folder.glob("test/*/*/checkpoint_*/.*.partial"))
    with Ranks([run_arguments(folder, "--resume_last_run", **settings)] * ranks) as processes:
        while processes.running() and not saving():
            time.sleep(0.002)
        if dice.random() > 1 / 3:
            time.sleep(dice.uniform(0, 0.15))
        victim = dice.choice(processes.processes)
        victim.kill()
        if victim.wait() == 0:
            return "end"
        if victim.returncode != -9:
            raise RuntimeError("\n".join(processes.outputs))
        processes.wait(timeout=60)
    folders = folder.glob("test/*/*/checkpoint_*")
    return "training" if all((path / "manifest.json").exists() for path in folders) else "save"


def check(framework: str, ranks: int, algorithm: str, kills: int, dice: random.Random) -> list[Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Spares each launch the compilation that the first has done.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        roots = {"precondition_frequency": 7} if algorithm == "shampoo" else {}
        (folder / "space.json").write_text(json.dumps([{"dropout_rate": 0.1, **roots}]))
        settings = {
            "framework": framework,
            "submission_path": algorithm,
            "workload": "ogbg_mini",
            "workload_options": "width=16,rounds=1",
            "tuning_ruleset": "external",
            "tuning_search_space": folder / "space.json",
            "eval_period_steps": 10,
            "max_global_steps": STEPS_PER_KILL * (kills + 1),
        }
        run_ranks(ranks, folder, experiment_name="unbroken", **settings)
        met = [kill_once(folder, ranks, settings, dice) for _ in range(kills)]
        run_ranks(ranks, folder, "--resume_last_run", **settings)
        resumed, unbroken = Records(folder), Records(folder, name="unbroken")
        same = saved_weights(resumed) == saved_weights(unbroken) and all(
            resumed.untimed_rows(log) == unbroken.untimed_rows(log)
            for log in ("measurements.csv", "eval_measurements.csv")
        )
    return [framework, ranks, algorithm, kills - met.count("end"), met.count("save"), same]


def main() -> int:
    os.environ.update(OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu", GLOO_SOCKET_IFNAME="lo")
    total = int(sys.argv[1]) if sys.argv[1:] else 100
    cases = list(itertools.product(FRAMEWORKS, (1, 2), ALGORITHMS))
    dice, rows = random.Random(0), []
    for number, case in enumerate(cases):
        rows.append(check(*case, len(range(number, total, len(cases))), dice))
        print(*rows[-1], file=sys.stderr, flush=True)
    header = ("framework", "ranks", "algorithm", "kills", "during a save", "same weights and rows")
    print(terminal.table(header, rows))
    return 0 if all(row[-1] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
