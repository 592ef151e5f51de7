"""CPU time of the whole `algoeff score` process, on a pool and on ten times that pool.

    python benchmarks/scoring_speed.py POOL

POOL is a folder of submissions, such as the external-tuning logs of the v0.5 competition.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 3
COPIES = 10
# The least that a scorer in Python must do, as a yardstick for this machine.
PARSE_ONLY = """
import csv, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/*/*/*/eval_measurements.csv"):
    with path.open(newline="") as file:
        list(csv.DictReader(file))
"""


def cpu_seconds(*arguments: str) -> float:
    """The median of user + system time, which other load on the machine barely moves."""
    samples = []
    for _ in range(REPEATS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode:
            sys.exit(done.stderr)
        samples.append(after.ru_utime - before.ru_utime + after.ru_stime - before.ru_stime)
    return statistics.median(samples)


def scoring_seconds(pool: Path, output: Path, report: bool = False) -> float:
    return cpu_seconds(
        *("-m", "algorithmic_efficiency", "score"),
        f"--submission_directory={pool}",
        f"--output_dir={output}",
        "--compute_performance_profiles",
        f"--report={report}",
    )


def main(pool: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        larger = scratch / "larger"
        larger.mkdir()
        for submission in pool.iterdir():
            for copy in range(COPIES):
                (larger / f"{submission.name}_{copy}").symlink_to(submission)

        parsing = cpu_seconds("-c", PARSE_ONLY, str(pool))
        print(f"csv.DictReader alone      {parsing:6.2f} CPU s")
        once = scoring_seconds(pool, scratch / "once")
        print(f"scoring                   {once:6.2f} CPU s, {once / parsing:.1f} x the parsing")
        many = scoring_seconds(larger, scratch / "many")
        print(f"scoring {COPIES} times the logs {many:6.2f} CPU s, {many / once:.1f} x scoring")
        full = scoring_seconds(pool, scratch / "full", report=True)
        print(f"scoring with the report   {full:6.2f} CPU s")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
