"""Submissions in the styles of the public ones run unedited, and resume exactly."""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.harness import MINIS, Records, run, run_arguments, run_ranks, saved_weights, torchrun
from tests.support import python

ENTRIES = Path(__file__).parent / "entries"
slow = pytest.mark.slow

# Small steps: on mnist, larger ones multiply a rounding error by ten with every update.
_ADAM = {"learning_rate": 0.0003, "label_smoothing": 0.1}
# Both train without dropout, which ogbg has by default: the first by its hyperparameter, and the
# second by the argument of model_fn, which has to win over the hyperparameter.
POINTS = {
    "pmap_adam": {**_ADAM, "dropout_rate": 0.0},
    "jit_adam": {**_ADAM, "dropout_rate": 0.5, "passed_dropout_rate": 0.0, "shown": 1.0},
}


def launch(folder, entry, workload, devices, *flags, point=None, **settings):
    """On that many JAX devices or PyTorch ranks. Returns what was printed."""
    settings = {"submission_path": ENTRIES / entry, "workload": workload, **settings}
    flags = ("--eval_splits=validation", "--eval_period_steps=6", *flags)
    if workload == "ogbg_mini":
        settings["workload_options"] = "rounds=1,width=16"
    if entry not in POINTS:
        return run_ranks(devices, folder, *flags, **settings)[0]
    space = folder / "space.json"
    space.write_text(json.dumps([POINTS[entry] | (point or {})]))
    settings = {"max_global_steps": 12, "tuning_search_space": space, **settings}
    env = {"JAX_NUM_CPU_DEVICES": str(devices)}
    return run(
        folder, *flags, framework="jax", tuning_ruleset="external", env=env, **settings
    ).output


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    @functools.cache
    def records(entry, workload, devices):
        folder = tmp_path_factory.mktemp(entry)
        output = launch(folder, entry, workload, devices)
        # Only other work on the machine can make the seconds unreliable here.
        assert not re.search(r"warning: (?!.*waited for a free CPU core)", output)
        return Records(folder), output

    return records


def assert_resumes_exactly(folder, whole, *case):
    launch(folder, *case, max_global_steps=6 if case[0] in POINTS else 4)
    assert "warning: " not in launch(folder, *case, "--resume_last_run")
    resumed = Records(folder)
    assert resumed.column("preemption_count")[-1] == 1
    assert saved_weights(resumed) == saved_weights(whole)
    # The stop has left a closing row, with nothing but its step.
    rows = [[row for row in each.untimed_rows() if len(row) > 1] for each in (resumed, whole)]
    assert rows[0] == rows[1]


def assert_close(records, others, *columns):
    for column in columns:
        values = records.column(column, "measurements.csv")
        assert len(values) > 2
        assert values == pytest.approx(others.column(column, "measurements.csv"), rel=1e-4)


@pytest.mark.parametrize(
    ("workload", "devices", "resumed"),
    [
        ("ogbg_mini", 2, []),
        pytest.param("mnist_mini", 1, ["pmap_adam"], marks=slow),
        pytest.param("mnist_mini", 2, ["pmap_adam", "jit_adam"], marks=slow),
        pytest.param("ogbg_mini", 1, [], marks=slow),
    ],
)
def test_both_jax_layouts_train_alike_and_resume(tmp_path, unbroken, workload, devices, resumed):
    old, old_output = unbroken("pmap_adam", workload, devices)
    new, new_output = unbroken("jit_adam", workload, devices)
    assert_close(old, new, "loss", "validation/loss")
    assert old.column("validation/loss")[-1] < old.column("validation/loss")[0]
    facts = [records.json("meta_data_0.json") for records in (old, new)]
    assert [(f["jax_layout"], f["device_count"]) for f in facts] == [
        ("pmap", devices),
        ("jit", devices),
    ]
    for line in ("uses jax.pmap", "Restored jax.tree_map", "Restored a_min and a_max"):
        assert old_output.count(line) == 1 and line not in new_output

    for entry in resumed:
        (tmp_path / entry).mkdir()
        case = entry, workload, devices
        assert_resumes_exactly(tmp_path / entry, unbroken(*case)[0], *case)


@slow
@pytest.mark.parametrize(
    ("entry", "name"), [("pmap_adam", "dropout_rate"), ("jit_adam", "passed_dropout_rate")]
)
def test_dropout_has_an_effect_under_either_convention(tmp_path, unbroken, entry, name):
    launch(tmp_path, entry, "ogbg_mini", 1, point={name: 0.5}, max_global_steps=1)
    plain = unbroken(entry, "ogbg_mini", 1)[0].column("loss", "measurements.csv")[0]
    assert Records(tmp_path).column("loss", "measurements.csv")[0] != pytest.approx(plain, 1e-3)


@slow
def test_swapped_weights_are_evaluated_and_parked_ones_train_on(tmp_path, unbroken):
    launch(tmp_path, "jit_adam", "mnist_mini", 2, point={"shown": 0.0})
    assert_close(Records(tmp_path), unbroken("jit_adam", "mnist_mini", 2)[0], "loss")
    assert Records(tmp_path).column("validation/loss") == pytest.approx([2.302585] * 3)


@slow
@pytest.mark.parametrize("name", MINIS)
def test_a_pmap_entry_trains_every_mini_on_two_devices(tmp_path, name):
    launch(tmp_path, "pmap_adam", name, 2, max_global_steps=6)
    first, last = Records(tmp_path).untimed_rows("eval_measurements.csv")
    loss = "validation/ctc_loss" if "speech" in name else "validation/loss"
    assert last[loss] < first[loss]


@slow
def test_the_flag_overrides_the_source(tmp_path, unbroken):
    hidden = shutil.copytree(ENTRIES / "pmap_adam", tmp_path / "hidden") / "submission.py"
    hidden.write_text(hidden.read_text().replace("jax.pmap", 'getattr(jax, "pmap")'))
    case = "pmap_adam", "mnist_mini", 1
    launch(tmp_path, *case, "--jax_layout=pmap", submission_path=hidden)
    assert saved_weights(Records(tmp_path)) == saved_weights(unbroken(*case)[0])
    output = launch(tmp_path, *case, "--resume_last_run", submission_path=hidden, status=2)
    assert "the JAX layout was pmap, and is now jit" in output


@slow
def test_pmap_across_processes_is_refused(tmp_path):
    entry = ENTRIES / "pmap_adam"
    arguments = run_arguments(tmp_path, framework="jax", submission_path=entry)
    # torchrun has a status of its own for a failed rank.
    output = python(*torchrun(2), *arguments, status=1).output
    assert "error: The submission has the pmap layout" in output
    assert "Start a single process" in output
    assert not (tmp_path / "test").exists()


def test_pytorch_ranks_average_their_gradients(unbroken):
    one, two = (unbroken("restarting", "mnist_mini", ranks)[0] for ranks in (1, 2))
    assert_close(one, two, "loss", "grad_norm", "view", "validation/loss")
    summary = one.summary
    assert (summary["end_reason"], summary["global_step"]) == ("submission", 12)
    # Three batches for each call, and one for the call that ended the trial.
    assert one.column("counted_steps")[-1] == 3 * 11 + 1


@pytest.mark.parametrize(
    ("workload", "ranks"),
    [
        ("mnist_mini", 1),
        pytest.param("ogbg_mini", 2, marks=slow),
    ],
)
def test_a_restarted_pytorch_optimizer_resumes(tmp_path, unbroken, workload, ranks):
    case = "restarting", workload, ranks
    whole = unbroken(*case)[0]
    assert len(set(whole.column("marks", "measurements.csv"))) == 3
    assert_resumes_exactly(tmp_path, whole, *case)


@slow
def test_hparams_do_not_make_an_entry_compile_again(tmp_path):
    # The entry takes its hyperparameters as a static argument, and asserts that it is traced once.
    flags = "--hparams=learning_rate=0.01,label_smoothing=0.1,dropout_rate=0.0", "--steps=4"
    settings = {"submission_path": ENTRIES / "pmap_adam", "framework": "jax"}
    run(tmp_path, *flags, "--eval_splits=validation", **settings)
    assert Records(tmp_path).summary["status"] == "finished"
