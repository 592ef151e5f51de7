"""--diagnostics_every logs the right numbers, off the clock, and changes nothing else."""

import signal

import numpy as np
import pytest

from algorithmic_efficiency import api
from tests.diagnostics import support
from tests.diagnostics.support import rows, saved_state
from tests.harness import Records, run, run_ranks, write_submission
from tests.support import ROOT

slow = pytest.mark.slow
STEPS = 10


def cases(*quick, slow=(), ranks=()):
    return [
        *((name, 1) for name in quick),
        *(pytest.param(name, 1, marks=pytest.mark.slow) for name in slow),
        *(pytest.param(name, 2, marks=pytest.mark.slow) for name in ranks),
    ]


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return support.make_workload(tmp_path_factory.mktemp("workload"))


@pytest.fixture
def train(tmp_path, workload):
    """Evaluations follow steps 1, 4, 8 and 10, so some rows come right after one."""

    def train(name, *flags, ranks=1, experiment="test", **settings):
        run_ranks(
            *(ranks, tmp_path, "--eval_splits=validation", "--eval_period_steps=4", *flags),
            workload=workload,
            framework=name.rpartition("_")[2],
            submission_path=support.submission(tmp_path, name),
            experiment_name=experiment,
            **{"max_global_steps": STEPS, "validation_target": 2} | settings,
        )
        return Records(tmp_path, name=experiment)

    return train


def norms(column, arrays):
    layers = {name.partition(".")[0] for name in arrays}
    parts = {f"{column}/{layer}": f"{layer}." for layer in layers} | {column: ""}
    return {
        name: np.linalg.norm(
            np.concatenate([v.ravel() for k, v in arrays.items() if k.startswith(p)])
        )
        for name, p in parts.items()
    }


@pytest.mark.parametrize(
    ("name", "ranks"),
    cases(
        *("swapping_pytorch", "official_pytorch", "sam_pytorch", "sgd_jax"),
        slow=(
            *("sgd_pytorch", "schedule_free_pytorch", "shampoo_pytorch"),
            *("swapping_jax", "official_jax", "sam_jax", "schedule_free_jax", "shampoo_jax"),
        ),
        ranks=("sgd_pytorch", "sam_pytorch", "official_pytorch", "sgd_jax", "schedule_free_jax"),
    ),
)
def test_the_rows_are_right_and_the_trajectory_is_unchanged(tmp_path, train, name, ranks):
    before = support.SAVE_WEIGHTS.format(folder=tmp_path)
    plain = train(name, ranks=ranks, experiment="plain", before=before)
    watched = train(name, ranks=ranks, diagnostics_every=2)
    assert saved_state(watched) == saved_state(plain)
    others = [row for row in watched.untimed_rows() if "diagnostics/weight_norm" not in row]
    assert others == plain.untimed_rows()
    assert watched.summary["identity"] == plain.summary["identity"]
    reason = watched.json("meta_data_0.json")["unofficial_reason"]
    assert ("diagnostics" in reason) == (ranks > 1)

    found = rows(watched)
    assert list(found) == [0, 2, 4, 6, 8]
    logged = {int(row["global_step"]): row for row in others if "grad_norm" in row}
    for step, row in found.items():
        old, new = (support.weights_after(tmp_path, steps) for steps in (step, step + 1))
        update = {key: new[key] - old[key] for key in new}
        expected = norms("weight_norm", new) | norms("update_norm", update)
        if name.startswith("sgd"):
            # Plain SGD's update is its gradient times the rate.
            rate = expected["learning_rate"] = 0.1 * 0.5**step
            gradient = norms("grad_norm", {key: value / rate for key, value in update.items()})
            # The update is rounded to the weights' precision.
            assert {k: row[k] for k in gradient} == pytest.approx(gradient, abs=2e-7 / rate)
        if step in logged:
            expected["grad_norm"] = logged[step]["grad_norm"]
            # The official one logs only its own rank's loss.
            if name != "official_pytorch" or ranks == 1:
                expected["loss"] = logged[step].get("loss", logged[step].get("own"))
        if name == "official_pytorch":
            expected["learning_rate"] = 0.1 * 0.5**step
        # A swap for an evaluation and back rounds the weights.
        assert {k: row[k] for k in expected} == pytest.approx(expected, rel=1e-5, abs=1e-6)
    layers = {key.partition("/")[2] for key in found[2] if key.startswith("update_norm/")}
    assert layers == support.LAYERS[name.rpartition("_")[2]]


@pytest.mark.parametrize(
    ("name", "ranks"),
    cases(
        "swapping_pytorch",
        slow=("official_pytorch", "swapping_jax", "schedule_free_pytorch", "sam_jax"),
        ranks=("sam_pytorch", "swapping_jax"),
    ),
)
def test_no_row_is_lost_or_doubled_by_a_stop_or_a_kill(train, name, ranks):
    def until(call, number, status):
        before = "import os\nfrom tests import hooks\n"
        before += f"hooks.before('data_selection', lambda: os.kill(os.getpid(), {number}), {call})"
        flags = "--resume_last_run", "--diagnostics_every=1"
        return train(name, *flags, ranks=ranks, before=before, status=status)

    unbroken = train(name, ranks=ranks, experiment="unbroken", diagnostics_every=1)
    assert until(2, signal.SIGTERM.value, 128 + signal.SIGTERM).summary["global_step"] in (2, 3)
    # The kill comes after the checkpoint of step 4, and after rows that it does not cover.
    assert max(rows(until(5, signal.SIGKILL.value, -signal.SIGKILL))) > 4
    resumed = train(name, "--resume_last_run", ranks=ranks, diagnostics_every=1)
    assert saved_state(resumed) == saved_state(unbroken)
    expected = rows(unbroken)
    assert list(expected) == list(range(STEPS))
    if name == "official_pytorch":
        # The checkpoint has the weights that were evaluated, and not those that step 4 starts from.
        expected[4] = {k: v for k, v in expected[4].items() if not k.startswith("update_norm")}
    assert rows(resumed) == expected


@slow
@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("groups_pytorch", {"learning_rate/group_0": 0.5, "learning_rate/group_1": 0.25}),
        ("own_rate_jax", {}),
        ("accumulating_jax", {}),
        ("official_jax", {}),
        ("swapping_jax", {"learning_rate": 0.1}),
    ],
)
def test_a_learning_rate_is_logged_only_where_it_is_known(train, name, known):
    row = rows(train(name, diagnostics_every=2))[2]
    assert {k: v for k, v in row.items() if k.startswith("learning_rate")} == known


@slow
@pytest.mark.parametrize("algorithm", ["nadamw", "schedule_free", "muon", "nesterov", "shampoo"])
def test_both_frameworks_log_the_same_learning_rates(train, algorithm):
    ours, theirs = (
        [row["learning_rate"] for row in rows(records).values()]
        for name in (f"{algorithm}_pytorch", f"{algorithm}_jax")
        for records in [train(name, experiment=name, diagnostics_every=2)]
    )
    assert ours == pytest.approx(theirs, rel=1e-12) and len(set(ours)) == 5


@slow
def test_the_gradient_is_that_before_clipping(train):
    row = rows(train("clipped_pytorch", diagnostics_every=2))[0]
    assert row["update_norm"] == pytest.approx(0.1 * 1e-3, rel=1e-2) and row["grad_norm"] > 0.1


@pytest.mark.parametrize("name", ["two_passes_pytorch", pytest.param("official_jax", marks=slow)])
def test_a_loss_and_a_gradient_that_cannot_be_known_are_left_out(train, name):
    row = rows(train(name, diagnostics_every=2))[2]
    assert "update_norm" in row and not [k for k in row if k.startswith(("loss", "grad_norm"))]


@slow
def test_under_pmap_the_weights_count_once(tmp_path):
    settings = {"submission_path": ROOT / "tests/compat/entries/pmap_adam", "framework": "jax"}
    (tmp_path / "space.json").write_text('[{"learning_rate": 0.0003, "label_smoothing": 0.1}]')
    settings |= {"tuning_ruleset": "external", "tuning_search_space": tmp_path / "space.json"}
    for devices in "12":
        env = {"JAX_NUM_CPU_DEVICES": devices}
        flags = "--max_global_steps=3", "--diagnostics_every=2", f"--experiment_name=on{devices}"
        run(tmp_path, *flags, env=env, experiment_name=None, **settings)
    one, two = Records(tmp_path, name="on1"), Records(tmp_path, name="on2")
    assert rows(two)[2] == pytest.approx(rows(one)[2], rel=1e-3) and rows(one)[2]["update_norm"]
    assert two.summary["optimizer_state_bytes"] == one.summary["optimizer_state_bytes"]


@slow
def test_a_step_that_the_submission_compiles_is_not_compiled_again(tmp_path):
    extra = """
    import torch
    def init_optimizer_state(workload, model, *_):
        adam = torch.optim.Adam(model.parameters(), torch.tensor(0.01))
        loss_fn = torch.compile(workload.loss_fn, backend="eager", fullgraph=True)
        return {"loss": loss_fn, "step": torch.compile(adam.step, backend="eager")}
    """
    step = """
    with torch.compiler.set_stance("fail_on_recompile" if global_step > 2 else "default"):
        logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        params.zero_grad()
        optimizer_state["loss"](batch["targets"], logits)["summed"].backward()
        optimizer_state["step"]()
    """
    path = write_submission(tmp_path, step, extra=extra)
    flags = "--nosave_checkpoints", "--max_global_steps=6", "--diagnostics_every=4"
    run(tmp_path, *flags, submission_path=path)
    assert rows(Records(tmp_path))[4]["grad_norm"] > 0


def test_the_rows_are_off_the_clock_and_in_the_results(tmp_path, train):
    before = """
    import time
    from algorithmic_efficiency.backends.base import Backend
    # Each reading of the weights or the gradients starts with this call.
    clock, to_host, skipped = time.perf_counter, Backend.to_host, []
    time.perf_counter = lambda: clock() + 100 * len(skipped)
    Backend.to_host = lambda *arguments: (skipped.append(None), to_host(*arguments))[1]
    """
    summary = train("sam_pytorch", diagnostics_every=5, before=before).summary
    assert summary["submission_s"] < 100 and summary["logging_s"] > 2 * 3 * 8 * 100
    steps = api.load_results(tmp_path / "test").steps
    found = steps.dropna(subset="diagnostics/loss")
    assert list(found["global_step"]) == [0, 5] and (found["diagnostics/grad_norm/head"] > 0).all()
    # The hyperparameter keeps its name.
    assert set(steps["learning_rate"]) == {summary["hyperparameters"]["learning_rate"]}


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=slow)])
def test_the_progress_line_has_the_last_steps_loss(tmp_path, framework):
    # Neither framework's submissions log at this step.
    settings = {"framework": framework, "max_global_steps": 112, "eval_splits": "validation"}
    shown = run(tmp_path, experiment_name="plain", **settings).stderr
    run(tmp_path, diagnostics_every=111, **settings)
    assert f"step 112, loss {rows(Records(tmp_path))[111]['loss']:.4g}," in shown


def test_the_progress_lines_loss_is_never_waited_for():
    from algorithmic_efficiency.backends.jax.observer import JaxObserver

    class Queued:
        def __init__(self, value):
            self.value, self.is_ready = value, lambda: False

        def __float__(self):
            assert self.is_ready()
            return self.value

    observer, first = JaxObserver(workload=object()), Queued(3.0)
    for loss in (first, Queued(2.0)):
        observer.note_loss(loss, 1)
    assert observer.loss is None
    first.is_ready = lambda: True
    observer.note_loss(Queued(1.0), 1)
    assert observer.loss == 3
