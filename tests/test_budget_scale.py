"""--budget_scale, and the warning about a pace that is too slow for the budget."""

import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.training import pace, resolved_rules
from tests.harness import Records, run, timed_goal, write_submission

NAMES = dict.fromkeys(("submission_path", "experiment_dir", "experiment_name"), "-")
ONE_CARD = {"gpu_count": 1, "gpu_model_name": "NVIDIA GeForce RTX 4090"}


def resolve(**options):
    return resolved_rules.resolve(RunConfig(workload="ogbg", **NAMES, **options))


def rows(step_s):
    """The first step takes a minute, as one that compiles does."""
    return [{"score": 60, "global_step": 1}, {"score": 60 + 100 * step_s, "global_step": 101}]


def test_the_budget_and_the_period_are_stretched_and_the_step_hint_is_not():
    usual, long = (resolve(tuning_ruleset="self", budget_scale=scale) for scale in (1, 2.5))
    assert long.budget.seconds == 2.5 * usual.budget.seconds
    assert long.goal.eval_period_s == 2.5 * usual.goal.eval_period_s
    assert long.goal.step_hint == usual.goal.step_hint
    assert (usual.unofficial_reasons, long.unofficial_reasons) == ((), ("--budget_scale=2.5",))


def test_the_suggested_scale_ends_the_warning():
    usual = resolve()
    slow = rows(3 * usual.budget.seconds / usual.goal.step_hint)
    assert "--budget_scale=3.1." in pace.describe_shortfall(usual, slow, ONE_CARD)
    assert "--budget_scale=3.1." in pace.describe_shortfall(resolve(budget_scale=2), slow, ONE_CARD)
    assert pace.describe_shortfall(resolve(budget_scale=3.1), slow, ONE_CARD) is None
    official = {"gpu_count": 8, "gpu_model_name": "Tesla V100-SXM2-16GB"}
    assert pace.describe_shortfall(usual, slow, official) is None


def test_a_slow_run_warns_once(tmp_path):
    submission = write_submission(tmp_path, "time.sleep(0.05)")
    settings = {"benchmark_version": "v0.6", "before": timed_goal(0.6, 0.1)}
    result = run(tmp_path, submission_path=submission, **settings)
    assert result.stderr.count("start again with --budget_scale=") == 1


def test_the_scorer_counts_a_target_that_only_the_stretched_budget_covers(tmp_path):
    # No weights are trained, so the first evaluation is the hit. It comes after the usual budget.
    submission = write_submission(tmp_path, "time.sleep(0.2)")
    settings = {"submission_path": submission, "before": timed_goal(0.1, 0.1, target=0.001)}
    run(tmp_path / "runs", budget_scale=1000, **settings)
    seconds = Records(tmp_path / "runs").summary["time_to_target_s"]
    scores = api.score(submission_directory=tmp_path / "runs", output_dir=tmp_path / "scores")
    assert seconds > 0.15 and scores.times["seconds"].tolist() == pytest.approx([seconds])


@pytest.mark.parametrize(
    ("scale", "message"), [(0, "Give a number from"), (2, "--workload_options=step_hint=")]
)
def test_a_scale_that_cannot_apply_is_refused(scale, message, tmp_path):
    assert message in run(tmp_path, budget_scale=scale, status=2).stderr
