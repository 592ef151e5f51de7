"""Made-up logs, and scoring them as a user does."""

import csv
import json

from algorithmic_efficiency import rules
from tests.support import algoeff

LOG = "eval_measurements.csv"


def goal(workload):
    return rules.default_version(workload).goals[workload]


def rows_hitting(workload, seconds, *, row=2, steps=None):
    """(seconds, steps, value) up to a hit in `row`. With `seconds` None, a miss."""
    target = goal(workload).validation_target
    good, bad = target * 1.01, target * 0.9
    if not goal(workload).higher_is_better:
        good, bad = target * 0.99, target * 1.1
    end, steps = seconds or 50, steps or 100 * row
    early = [(end * (i + 1) / (row + 1), 1 + steps * i // row, bad) for i in range(row)]
    return [*early, (end, steps, good if seconds else bad)]


def write_trial(
    pool, submission, workload, rows, *, study=0, trial=1, framework="jax", metric=None, **files
):
    """Each further keyword is a JSON file beside the log."""
    folder = pool / submission / f"study_{study}" / f"{workload}_{framework}" / f"trial_{trial}"
    folder.mkdir(parents=True)
    lines = [
        "accumulated_submission_time,global_step,preemption_count,score,"
        f"validation/{metric or goal(workload).metric},validation/num_examples",
        *(f"{seconds},{steps},0,{seconds},{value},10" for seconds, steps, value in rows),
    ]
    (folder / LOG).write_text("\n".join(lines) + "\n")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_times(pool, times, **options):
    """From {submission: {workload: seconds, or a list of them by study}}."""
    for submission, by_workload in times.items():
        for workload, studies in by_workload.items():
            for study, seconds in enumerate(studies if isinstance(studies, list) else [studies]):
                rows = rows_hitting(workload, seconds)
                write_trial(pool, submission, workload, rows, study=study, **options)


def our_metadata(workload, **changes):
    return {
        "format_version": 1,
        "harness": "algorithmic-efficiency",
        "harness_version": "0.1.0",
        "benchmark_version": rules.default_version(workload).name,
        "tuning_ruleset": "self",
        "official": True,
        "unofficial_reason": None,
        "device": "cpu",
        "device_count": 1,
        "cpu_model_name": "Some CPU",
        "workload.target_metric_name": goal(workload).metric,
        "workload.validation_target_value": goal(workload).validation_target,
        "workload.max_allowed_runtime_sec": goal(workload).budget_s,
        "workload.budget_steps": goal(workload).budget_steps,
        **changes,
    }


def score(logs, out, *flags, status=0, report=False):
    """Adds `.json`, `.entries`, `.scores` and `.seconds` where the command succeeds."""
    done = algoeff(
        "score",
        *([f"--submission_directory={logs}"] if logs else []),
        f"--output_dir={out}",
        "--compute_performance_profiles",
        f"--report={report}",
        *flags,
        status=status,
    )
    if status == 0:
        done.json = json.loads((out / "leaderboard.json").read_text())
        done.entries = {entry["name"]: entry for entry in done.json["submissions"]}
        done.scores = {name: entry["score"] for name, entry in done.entries.items()}
        done.seconds = {
            (name, workload): float(cell["seconds"])
            for name, entry in done.entries.items()
            for workload, cell in entry["workloads"].items()
        }
    return done


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
