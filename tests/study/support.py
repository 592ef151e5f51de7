"""Small studies, run as a user runs them."""

import json

from tests.harness import Records
from tests.support import algoeff

# NAdamW, which does what a file beside its folder says once it has passed a step.
SUBMISSION = """
import os, pathlib, time
from algorithmic_efficiency.submissions.nadamw.{framework}_submission import *

_update_params = update_params

def update_params(**arguments):
    orders = pathlib.Path(__file__).parent.with_name("orders")
    if arguments["global_step"] >= 20 and orders.exists():
        exec(orders.read_text())
    return _update_params(**arguments)
"""


def write_obedient(folder, orders, framework="pytorch"):
    (folder / "orders").write_text(orders)
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code" / "obedient.py").write_text(SUBMISSION.format(framework=framework))
    return folder / "code" / "obedient.py"


def study_arguments(folder, *flags, **settings):
    settings = {
        "submissions": "nadamw",
        "workloads": "mnist_mini",
        "framework": "pytorch",
        "tuning_ruleset": "self",
        "num_studies": 1,
        "validation_target": 0.7,
        "experiment_dir": folder / "race",
        **settings,
    }
    given = [f"--{name}={value}" for name, value in settings.items() if value is not None]
    return ["study", *given, *flags]


def study(folder, *flags, status=0, env=None, **settings):
    return algoeff(
        *study_arguments(folder, *flags, **settings), status=status, env=env, timeout=900
    )


def trial(folder, submission, study=0, number=1):
    return Records(folder / "race", number, f"{submission}/study_{study}")


def leaderboard(folder):
    content = json.loads((folder / "race" / "scores" / "leaderboard.json").read_text())
    return {entry["name"]: entry for entry in content["submissions"]}
