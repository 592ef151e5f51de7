"""What the clock charges and when a trial ends, with delays injected into real runs.

A sleep can only last longer than asked. So each account is held to at least its own delays, and
to less than it would be if it had been charged another account's.
"""

import itertools

import pytest

from tests.harness import FRAMEWORKS, Records, run, timed_goal, write_submission

SLOW_HARNESS = """
import time
from algorithmic_efficiency.loading import registry
from tests import hooks

pipeline = registry.workload_module(registry.workload("mnist_mini"), "data").Pipeline
def slow_training_batch(self, split, indices, size, assemble=pipeline.assemble):
    time.sleep(0.25 * (size == 64))
    return assemble(self, split, indices, size)
pipeline.assemble = slow_training_batch

for section, seconds in {"evaluation": 0.7, "logging": 0.5, "checkpoint": 0.5}.items():
    hooks.before(section, lambda seconds=seconds: time.sleep(seconds))

def timed(loop):
    start = time.monotonic()
    loop()
    print("wall", time.monotonic() - start)
hooks.around("loop", timed)
"""


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_ledger_charges_each_delay_to_its_account_and_adds_up(tmp_path, framework):
    slow_start = """
    def init_optimizer_state(*arguments):
        time.sleep(1.5)
    """
    path = write_submission(tmp_path, "time.sleep(0.25)", "time.sleep(0.5)", slow_start)
    done = run(
        tmp_path, before=SLOW_HARNESS, submission_path=path, framework=framework, max_global_steps=4
    )
    records = Records(tmp_path)
    summary = records.summary
    # Four steps and two evaluations.
    assert 1.0 <= summary["input_wait_s"] < 2.0
    assert 3.0 <= summary["submission_s"] < 4.0
    assert summary["evaluation_s"] >= 1.4
    assert summary["logging_s"] >= 2.0
    total = summary["submission_s"] + summary["evaluation_s"] + summary["logging_s"]
    assert total == pytest.approx(float(done.stdout.split()[1]), abs=0.05)
    for row in records.rows():
        parts = [row[f"accumulated_{part}_time"] for part in ("submission", "eval", "logging")]
        assert sum(parts) == pytest.approx(row["total_duration"], abs=1e-9)
        assert row["score"] == row["accumulated_submission_time"]


def test_queued_device_work_is_charged_to_the_submission(tmp_path):
    # The result is kept where neither the parameters nor the optimizer state lead to it.
    step = """
    start = time.monotonic()
    KEPT.append(work(matrix))
    print("dispatch", time.monotonic() - start)
    """
    extra = """
    import jax, jax.numpy as jnp
    KEPT, matrix = [], jnp.eye(1000)
    work = jax.jit(lambda x: jax.lax.fori_loop(0, 40, lambda _, y: y @ x, x))
    work(matrix).block_until_ready()
    """
    prepare = "print('ready', int(KEPT[0].is_ready()))"
    path = write_submission(tmp_path, step, prepare, extra)
    done = run(tmp_path, submission_path=path, framework="jax", max_global_steps=1)
    _, dispatch_s, _, ready = done.stdout.split()[:4]
    assert ready == "1"
    assert Records(tmp_path).summary["submission_s"] > 3 * float(dispatch_s)


def test_a_jump_of_the_system_clock_changes_nothing(tmp_path):
    path = write_submission(tmp_path, "time.time = lambda real=time.time: real() + 1e6")
    run(tmp_path, submission_path=path, max_global_steps=3)
    assert Records(tmp_path).rows()[-1]["total_duration"] < 1e3


@pytest.mark.parametrize(
    ("version", "ruleset", "factor"),
    [("v0.5", "self", 3), ("v0.6", "self", 1.5), ("2026", "self", 1.5), ("v0.6", "external", 1)],
)
@pytest.mark.parametrize("evaluations", ["--skip_evals", "--noskip_evals"])
def test_no_step_starts_after_the_budget(tmp_path, version, ruleset, factor, evaluations):
    step = "time.sleep(0.02); print(train_state['accumulated_submission_time'])"
    space = tmp_path / "space.json"
    space.write_text('[{"unused": 1}]')
    done = run(
        tmp_path,
        evaluations,
        before=timed_goal(budget_s=0.4, eval_period_s=100),
        submission_path=write_submission(tmp_path, step),
        benchmark_version=version,
        tuning_ruleset=ruleset,
        tuning_search_space=space if ruleset == "external" else None,
    )
    summary = Records(tmp_path).summary
    starts = [float(line) for line in done.stdout.splitlines()[: summary["global_step"]]]
    assert max(starts) < 0.4 * factor <= summary["submission_s"]
    assert summary["end_reason"] == "budget"
    evaluated = (Records(tmp_path).folder / "eval_measurements.csv").exists()
    assert evaluated == (evaluations == "--noskip_evals")


@pytest.mark.parametrize(("version", "evaluated"), [("v0.5", True), ("v0.6", False)])
def test_only_v05_evaluates_over_budget_and_a_hit_there_is_a_miss(tmp_path, version, evaluated):
    run(
        tmp_path,
        before=timed_goal(budget_s=0.2, eval_period_s=100, target=0),
        submission_path=write_submission(tmp_path, prepare="time.sleep(0.7)"),
        benchmark_version=version,
    )
    records = Records(tmp_path)
    assert (records.folder / "eval_measurements.csv").exists() == evaluated
    assert (records.summary["status"], records.summary["time_to_target_s"]) == ("missed", None)


def test_evaluations_come_after_step_one_and_then_by_the_period(tmp_path):
    path = write_submission(tmp_path, "time.sleep(0.01)")
    run(tmp_path, before=timed_goal(budget_s=2, eval_period_s=0.5), submission_path=path)
    rows = Records(tmp_path).rows()
    assert rows[0]["global_step"] == 1
    assert len(rows) >= 3
    for earlier, later in itertools.pairwise(rows):
        evaluating = later["accumulated_eval_time"] - earlier["accumulated_eval_time"]
        assert later["total_duration"] - evaluating - earlier["total_duration"] >= 0.5


@pytest.mark.parametrize(
    ("draws", "evaluated_at"), [(0, [1, 50, 100, 120]), (7, [7, 56, 105]), (60, [60, 120])]
)
def test_a_mini_counts_a_step_for_every_batch_drawn(tmp_path, draws, evaluated_at):
    step = f"for _ in range({draws}): next(batch)"
    path = write_submission(tmp_path, step, extra="data_selection = lambda _, queue, *rest: queue")
    run(tmp_path, submission_path=path, workload_options="step_hint=80", eval_period_steps=50)
    assert Records(tmp_path).column("counted_steps") == evaluated_at
    assert Records(tmp_path).summary["end_reason"] == "budget"
