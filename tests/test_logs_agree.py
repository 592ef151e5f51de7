"""A trial's logs, summary and checkpoints tell one story, through damage, crashes and resuming."""

import json
import shutil
import signal

import pytest

from algorithmic_efficiency import api
from tests.harness import Records, run, write_submission
from tests.scoring.pools import LOG, score
from tests.study.support import leaderboard, study
from tests.support import algoeff

slow = pytest.mark.slow

STEP = """
if global_step == 5 and "KILL" in os.environ:
    workload.metrics_logger.append_scalar_metrics({"doomed": 1}, global_step)
    os.kill(os.getpid(), 9)
workload.metrics_logger.append_scalar_metrics({"loss": global_step}, global_step)
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    path = write_submission(tmp_path_factory.mktemp("code"), STEP)
    return {"submission_path": path, "eval_period_steps": 2, "max_global_steps": 6}


@pytest.fixture(scope="module")
def original(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("original")
    run(folder, **settings)
    return Records(folder)


@pytest.fixture
def copy(tmp_path, original):
    shutil.copytree(original.folder.parents[1], tmp_path / "test")
    return Records(tmp_path)


def edited(lines, column, text):
    cells = lines[2].rstrip().split(",")
    cells[lines[0].rstrip().split(",").index(column)] = text
    return [*lines[:2], ",".join(cells) + "\n", *lines[3:]]


DAMAGE = {
    "last row lost": lambda lines: lines[:-1],
    "middle row lost": lambda lines: lines[:2] + lines[3:],
    "row added": lambda lines: lines[:3] + lines[2:],
    "better value": lambda lines: edited(lines, "validation/accuracy", "0.99"),
    "worse value": lambda lines: edited(lines, "validation/accuracy", "0.001"),
    "other step": lambda lines: edited(lines, "counted_steps", "3"),
    "emptied": lambda lines: [],
}


def damage(records, how):
    lines = (records.folder / LOG).read_text().splitlines(keepends=True)
    (records.folder / LOG).write_text("".join(DAMAGE[how](lines)))
    return (records.folder / LOG).read_bytes()


def findings(folder):
    flags = {"compute_performance_profiles": True, "report": False, "quiet": True}
    api.score(submission_directory=folder / "test", output_dir=folder / "out", **flags)
    return json.loads((folder / "out" / "leaderboard.json").read_text())["findings"]


@pytest.mark.parametrize("how", DAMAGE)
def test_scoring_notices_a_changed_log(tmp_path, copy, how):
    (copy.folder / "measurements.csv").unlink()
    assert "changed_log" not in findings(tmp_path)
    damage(copy, how)
    assert len(findings(tmp_path)["changed_log"]) == 1


def test_a_spreadsheet_does_not_change_a_log(tmp_path, copy):
    log = copy.folder / LOG
    log.write_text(log.read_text().replace(",", ";").replace(".", ","), encoding="utf-16")
    assert "changed_log" not in findings(tmp_path)


@pytest.mark.parametrize("last_step", [6, 8], ids=["finished", "continued"])
@pytest.mark.parametrize(
    "how", [pytest.param(how, marks=[] if how == "middle row lost" else [slow]) for how in DAMAGE]
)
def test_resuming_restores_the_log(tmp_path, original, copy, settings, how, last_step):
    damaged = damage(copy, how)
    done = run(tmp_path, "--resume_last_run", **settings | {"max_global_steps": last_step})
    assert "restored from its 4 evaluation(s)" in done.stderr
    assert copy.column("global_step") == [1, *range(2, last_step + 1, 2)]
    assert (copy.folder / LOG).read_bytes().startswith((original.folder / LOG).read_bytes())
    assert [path.read_bytes() for path in copy.folder.glob("damaged_*")] == [damaged] * bool(
        damaged
    )
    assert "changed_log" not in findings(tmp_path)


@slow
def test_a_finished_log_is_not_cut_back_to_an_earlier_checkpoint(tmp_path, copy, settings):
    shutil.rmtree(copy.folder / "checkpoint_6")
    assert "disagree" not in run(tmp_path, "--resume_last_run", **settings).stderr
    damaged = damage(copy, "better value")
    assert "No checkpoint can mend it" in run(tmp_path, "--resume_last_run", **settings).stderr
    assert (copy.folder / LOG).read_bytes() == damaged


@slow
def test_another_trials_checkpoint_is_refused(tmp_path, original, copy, settings):
    run(tmp_path, experiment_name="other", rng_seed=1, **settings)
    shutil.rmtree(copy.folder / "checkpoint_6")
    (Records(tmp_path, name="other").folder / "checkpoint_6").rename(copy.folder / "checkpoint_6")
    done = run(tmp_path, "--resume_last_run", status=2, **settings | {"max_global_steps": 8})
    assert "seems to be another trial's" in done.stderr
    assert copy.rows() == original.rows()


def tensorboard_readers(folder):
    """Returns a function for each of TensorBoard's Python readers, which gives each tag's steps."""
    from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

    simple = event_accumulator.EventAccumulator(str(folder))
    served = plugin_event_accumulator.EventAccumulator(str(folder))

    def steps(tags, events):
        return {tag: [event.step for event in events(tag)] for tag in tags if events(tag)}

    return [
        lambda: steps(simple.Reload().Tags()["scalars"], simple.Scalars),
        lambda: steps(served.Reload().Tags()["tensors"], served.Tensors),
    ]


@pytest.mark.parametrize("has_checkpoint", [True, pytest.param(False, marks=slow)])
def test_tensorboard_drops_the_replaced_steps(tmp_path, original, settings, has_checkpoint):
    flag = f"--save_checkpoints={has_checkpoint}"
    run(tmp_path, flag, env={"KILL": ""}, status=-signal.SIGKILL, **settings)
    folder = Records(tmp_path).folder
    assert api.load_results(folder).trials.status[0] == "failed"
    watching = tensorboard_readers(folder)
    # The last checkpoint is that of step 4, and the loss of step 4 was logged after it.
    assert [read()["loss"] for read in watching] == [[0, 1, 2, 3, 4]] * 2
    run(tmp_path, flag, "--resume_last_run", **settings)
    unbroken = tensorboard_readers(original.folder)[0]()
    assert unbroken["loss"] == [0, 1, 2, 3, 4, 5] and unbroken["validation/loss"] == [1, 2, 4, 6]
    assert [read() for read in (*watching, *tensorboard_readers(folder))] == [unbroken] * 4


@slow
def test_a_resumed_trial_continues_its_wandb_run(tmp_path, settings):
    env = {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    flags = "--use_wandb", "--resume_last_run"
    for last_step in (2, 4, 6):
        run(tmp_path, *flags, env=env, **settings | {"max_global_steps": last_step})
        records = Records(tmp_path)
        summary = records.summary
        journals = [path.name for path in records.folder.glob("wandb/offline-run-*/*.wandb")]
        assert journals == [f"run-{summary['wandb_id']}.wandb"] * (last_step // 2)
        if last_step == 4:
            # As the first release left it.
            (records.folder / "summary.json").write_text(json.dumps(summary | {"wandb_id": None}))


CRASH = """
import sys
def crash():
    if any(word.endswith(("study_0", "study_1")) for word in sys.argv):
        {}
"""
CRASHES = {
    "on import": {"extra": CRASH.format("raise ImportError('boom')") + "crash()"},
    "in init": {
        "extra": CRASH.format("raise MemoryError('boom')")
        + "def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):\n"
        + "    crash()"
    },
    "first step": {"extra": CRASH.format("raise MemoryError('boom')"), "step": "crash()"},
    "killed": {"extra": CRASH.format("os.kill(os.getpid(), 9)"), "step": "crash()"},
}


@slow
@pytest.mark.parametrize(
    "how",
    [pytest.param(how, marks=[pytest.mark.end_to_end] * (how == "in init")) for how in CRASHES],
)
def test_a_crash_in_a_study_is_a_miss_wherever_it_is_read(tmp_path, how):
    path = write_submission(tmp_path, name="flaky.py", **CRASHES[how])
    # An untrained model reaches this target.
    options = {"submissions": path, "num_studies": 3, "validation_target": 0.01}
    assert "miss (1 of 3 hit)" in study(tmp_path, "--nosmoke_test", status=1, **options).stdout
    steps = leaderboard(tmp_path)["flaky"]["workloads"]["mnist_mini"]["steps_by_study"]
    assert steps == {"study_0": "inf", "study_1": "inf", "study_2": 1}
    assert score(tmp_path / "race", tmp_path / "out").entries == leaderboard(tmp_path)
    trials = api.load_results(tmp_path / "race").trials
    assert list(trials.status) == ["failed", "failed", "reached"]
    assert ("SIGKILL" if how == "killed" else "boom") in trials.error[0]


@slow
def test_a_study_in_which_every_trial_crashes(tmp_path):
    results = api.study(
        submissions=[write_submission(tmp_path, name="broken.py", **CRASHES["in init"])],
        workloads=["mnist_mini"],
        framework="pytorch",
        tuning_ruleset="self",
        num_studies=2,
        smoke_test=False,
        experiment_dir=tmp_path / "race",
    )
    assert list(results.trials.status) == ["failed", "failed"]
    assert leaderboard(tmp_path)["broken"]["workloads"]["mnist_mini"]["steps"] == "inf"


@slow
def test_a_capped_study_is_unfinished_and_restores_its_logs(tmp_path):
    done = study(tmp_path, "--nosmoke_test", max_global_steps=2)
    assert "unfinished, since --max_global_steps stopped it at step 2" in done.stderr
    assert "unfinished (0 of 1 hit" in done.stdout
    shown = algoeff("study", "--status", f"--experiment_dir={tmp_path / 'race'}").stdout
    assert "Of those done, 1 unfinished" in shown
    records = Records(tmp_path / "race", name="nadamw/study_0")
    damage(records, "last row lost")
    assert "has been restored" in study(tmp_path, "--nosmoke_test", max_global_steps=2).stderr
    assert records.column("global_step") == [1, 2]
