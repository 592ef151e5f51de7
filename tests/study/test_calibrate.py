"""Goals from a file, and the calibration that writes one."""

import json
import re

import numpy as np
import pytest

from algorithmic_efficiency import rules
from algorithmic_efficiency.study import target_choice
from tests.harness import Records, run, timed_goal, write_submission
from tests.study.support import leaderboard, study
from tests.support import ROOT, algoeff, python

GOAL = {"validation_target": 0.99, "budget_steps": 20, "step_hint": 16, "eval_period_steps": 10}
RISING = rules.goal_in_steps("accuracy", None, steps=40, eval_period=1)


def write_goal(folder, name="mnist_mini", **changes):
    (folder / "goal.json").write_text(json.dumps({"workloads": {name: {**GOAL, **changes}}}))
    return folder / "goal.json"


def test_the_runner_obeys_the_file_and_warns_of_another_calibration(tmp_path):
    path = write_goal(tmp_path, calibration={"workload_options": ["width=9"]})
    assert (
        "--workload_options was ['width=9'], and is now []"
        in run(tmp_path, workload_targets=path).stderr
    )
    records = Records(tmp_path)
    assert records.column("global_step") == [1, 10, 20, 30]
    facts = records.json("meta_data_0.json")
    assert (facts["workload.validation_target_value"], facts["workload.step_hint"]) == (0.99, 16)
    assert facts["unofficial_reason"] == "--workload_targets"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"name": "ogbg_mini"}, "no goal for mnist_mini, only for ogbg_mini"),
        ({"metric": "loss"}, "trains to a target in accuracy"),
        ({"budget_s": 5}, "both budget_s and budget_steps"),
        ({"eval_period_steps": 2.5}, "whole number above 0"),
        ({"eval_period_steps": "often"}, "must be a number"),
    ],
)
def test_a_bad_goal_is_refused(tmp_path, changes, words):
    assert words in run(tmp_path, workload_targets=write_goal(tmp_path, **changes), status=2).stderr


def test_a_bundled_workload_without_a_goal_is_listed_and_says_what_it_needs(tmp_path):
    (script := tmp_path / "no_goal.py").write_text(
        "import runpy\n"
        "from algorithmic_efficiency import rules\n"
        "for version in rules.VERSIONS.values():\n"
        "    version.goals.pop('mnist_mini', None)\n"
        "runpy.run_module('algorithmic_efficiency', run_name='__main__')\n"
    )
    assert re.search(r"mnist_mini +\(none yet\)", python(script, "list").stdout)
    flags = ("--workload=mnist_mini", "--framework=pytorch", f"--experiment_dir={tmp_path}")
    done = python(script, "calibrate", *flags, f"--output={tmp_path / 'goal.json'}", status=2)
    assert "mnist_mini has no goal. Give its WorkloadSpec a custom_goal" in done.stderr


def test_a_timed_trial_stops_once_its_time_passes_the_best(tmp_path):
    # The first trial takes half a second over one step that really learns the digits. The second
    # learns nothing, and its next evaluation would come only after 20 seconds.
    step = """
    time.sleep(hyperparameters.delay)
    optimizer = torch.optim.Adam(params.parameters(), 1e-3)
    for _ in range(hyperparameters.updates):
        optimizer.zero_grad()
        logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        workload.loss_fn(batch["targets"], logits)["summed"].backward()
        optimizer.step()
    """
    points = [{"delay": 0.5, "updates": 30}, {"delay": 0.02, "updates": 0}]
    (tmp_path / "space.json").write_text(json.dumps(points))
    settings = {
        "submission_path": write_submission(tmp_path, step, extra="import torch"),
        "tuning_ruleset": "external",
        "tuning_search_space": tmp_path / "space.json",
        "num_tuning_trials": 2,
        "before": timed_goal(budget_s=30, eval_period_s=20, target=0.3),
    }
    run(tmp_path, "--stop_when_beaten", **settings)
    first, second = Records(tmp_path).summary, Records(tmp_path, 2).summary
    assert (first["status"], first["steps_to_target"]) == ("reached", 1)
    assert second["status"] == "beaten" and second["submission_s"] >= first["time_to_target_s"]
    # No step began after that time.
    assert (second["global_step"] - 1) * 0.02 < first["time_to_target_s"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [((0.81239, 0.9), 0.8123), ((0.875, 0.9), 0.8749), ((-22.451, -20.0), -22.46)],
)
def test_the_target_is_just_short_of_the_worst_run_at_the_deadline(values, expected):
    steps = np.array([1, 200, 250])
    curves = [target_choice.Curve(RISING, steps, np.array([-99, value, 99])) for value in values]
    assert target_choice.reached_by_all(curves, 200) == expected


def rising(*corners):
    """A curve over a budget of 40 steps, through these steps and values."""
    steps = np.arange(1.0, 41)
    return target_choice.Curve(RISING, steps, np.interp(steps, *zip((1, 0), *corners, strict=True)))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        # The seeds agree all the way, so the deadline stays at two thirds.
        ([rising((41, 40)), rising((41, 42))], 24.99),
        # They agree up to a plateau, on which one of them has a head start.
        ([rising((11, 10), (41, 13)), rising((11, 10), (12, 12))], 10.29),
        # They never agree, so the deadline stays too.
        ([rising((41, 40)), rising((4, 9), (5, 40))], 24.99),
        ([rising((41, 40)), rising((30, 0), (41, 40))], None),
    ],
)
def test_the_target_keeps_off_a_plateau(runs, expected):
    steady = [rising((5, 99))] * 2
    assert target_choice.choose_level([steady, runs], 40) == expected


@pytest.mark.slow
@pytest.mark.end_to_end
def test_a_calibrated_workload_is_a_benchmark(tmp_path):
    spirals, output = ROOT / "examples" / "spirals", write_goal(tmp_path)
    command = (
        *("calibrate", f"--workload={spirals}", "--framework=pytorch", f"--output={output}"),
        *(f"--experiment_dir={tmp_path}", "--baselines=adamw,nesterov", "--num_tuning_trials=2"),
        *("--num_seeds=2", "--steps=600", "--nosmoke_test"),
    )
    algoeff(*command, timeout=900)
    goals = json.loads(output.read_text())["workloads"]
    assert goals["mnist_mini"] == GOAL
    goal = goals["spirals"]
    assert (
        goal["validation_target"] > 0.5 and goal["budget_steps"] == 40 * goal["eval_period_steps"]
    )
    steps = [
        s for runs in goal["calibration"]["finalists"].values() for s in runs["steps_to_target"]
    ]
    assert len(steps) == 4 and max(steps) <= goal["budget_steps"] * 2 / 3
    assert np.median(steps) >= goal["budget_steps"] / 3

    settings = {"workloads": spirals, "workload_targets": output, "validation_target": None}
    done = study(tmp_path, submissions="nesterov,adamw", **settings)
    assert (
        f"accuracy {goal['validation_target']:g}" in done.stdout and "calibrated" not in done.stderr
    )
    assert leaderboard(tmp_path).keys() == {"nesterov", "adamw"}
