"""--hparams and --steps."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency import api
from algorithmic_efficiency.cli import flags
from algorithmic_efficiency.config import RunConfig, values
from algorithmic_efficiency.errors import InputError
from tests.harness import FRAMEWORKS, Records, run, saved_weights, write_submission

QUICK = "--eval_splits=validation"
PLACES = dict.fromkeys(("submission_path", "workload", "experiment_dir", "experiment_name"), "x")


def config(**options):
    return RunConfig(framework="pytorch", **PLACES, **options)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("learning_rate=3e-3,beta2=.95", {"learning_rate": 0.003, "beta2": 0.95}),
        (" a = 1 , b=-2.0,", {"a": 1, "b": -2.0}),
        ("betas=(0.9,0.95),more=[1,[2]]", {"betas": [0.9, 0.95], "more": [1, [2]]}),
        ("a=True,b=false,c=None,d=null", {"a": True, "b": False, "c": None, "d": None}),
        ("kind=ADAM,text='a,b',digits=\"1\"", {"kind": "ADAM", "text": "a,b", "digits": "1"}),
        (["a=1", "b=2"], {"a": 1, "b": 2}),
        ({"a": np.float32(0.5), "b": (1, 2), "c": "true"}, {"a": 0.5, "b": [1, 2], "c": "true"}),
    ],
)
def test_hparams_are_read_as_people_type_them(typed, expected):
    assert repr(config(hparams=typed).overrides) == repr(dict(sorted(expected.items())))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"hparams": "learning_rate"}, "Write NAME=VALUE"),
        ({"hparams": "learning_rate=0,003"}, "'003'"),
        ({"hparams": "learning_rate=1e-3x"}, "'1e-3x'"),
        ({"hparams": "learning_rate=nan"}, "finite"),
        ({"hparams": "learning_rate=1e999"}, "finite"),
        ({"hparams": {"learning_rate": math.inf}}, "finite"),
        ({"hparams": {"learning_rate": object()}}, "only numbers"),
        ({"hparams": "nesterov=off"}, "true or false"),
        ({"hparams": "a=1,a=2"}, "twice"),
        ({"hparams": "learning-rate=1"}, "letters, digits"),
        ({"hparams": "a=" + "[" * 5000}, "a list such as"),
        ({"hparams": "a=" + "1" * 200_000}, "limit"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 5, "validation_target": 0.5}, "--validation_target"),
        ({"steps": 5, "workload_options": "step_hint=9"}, "step_hint"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(InputError, match=words):
        config(**options)


_SCALARS = st.none() | st.booleans() | st.integers() | st.text()
_VALUES = _SCALARS | st.floats(allow_nan=False, allow_infinity=False) | st.lists(_SCALARS)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from("abc"), _VALUES))
def test_any_values_come_back_from_their_flags(point):
    texts = ",".join(values.as_assignments(point, "--hparams"))
    assert repr(values.assignments([texts], "--hparams")) == repr(point)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_of_fixed_length_is_the_run_with_that_step_hint(tmp_path, framework):
    shown = run(tmp_path / "a", "--steps=25", QUICK, framework=framework).stdout
    fixed = Records(tmp_path / "a")
    assert (fixed.summary["status"], fixed.summary["global_step"]) == ("finished", 25)
    assert fixed.column("global_step") == [1, *range(3, 25, 3), 25]
    assert "--steps=25" in fixed.json("meta_data_0.json")["unofficial_reason"]
    assert f"{fixed.column('validation/loss')[-1]:.5g}" in shown and "Score" not in shown
    assert "status    validation loss  validation accuracy  steps" in shown
    if framework == "pytorch":
        flags = "--workload_options=step_hint=25", "--max_global_steps=25", "--validation_target=2"
        run(tmp_path / "b", *flags, QUICK)
        assert saved_weights(fixed) == saved_weights(Records(tmp_path / "b"))


def test_a_run_of_fixed_length_counts_updates_and_can_be_continued(tmp_path):
    path = write_submission(tmp_path)
    path.write_text(path.read_text().replace("return next(", "next(input_queue); return next("))
    flags = "--steps=7", "--checkpoint_period_s=1000", QUICK
    run(tmp_path, *flags, "--max_global_steps=3", submission_path=path)
    assert Records(tmp_path).summary["status"] == "unfinished"
    other = run(tmp_path, "--steps=8", "--resume_last_run", QUICK, submission_path=path, status=2)
    assert "--steps was 7, and is now 8" in other.stderr
    run(tmp_path, *flags, "--resume_last_run", submission_path=path)
    records = Records(tmp_path)
    assert records.summary["status"] == "finished"
    assert records.column("global_step") == [*range(1, 8)]
    assert records.column("counted_steps")[-1] == 14
    saved = sorted(folder.name for folder in records.folder.glob("checkpoint_*"))
    assert saved == ["checkpoint_3", "checkpoint_7"]


@pytest.mark.parametrize(("ruleset", "smoothing"), [("self", 0.2), ("external", 0.0)])
def test_hparams_change_only_what_they_name(tmp_path, ruleset, smoothing):
    space = {"tuning_search_space": [{"beta2": 0.5, "r": 1.0}]} if ruleset == "external" else {}
    trial = api.run(
        submission_path="schedule_free",
        workload="mnist_mini",
        framework="pytorch",
        **{"experiment_dir": tmp_path, "experiment_name": "a", "tuning_ruleset": ruleset, **space},
        hparams={"learning_rate": 0.003, "beta2": 0.95},
        steps=1,
        eval_splits="validation",
        quiet=True,
    ).trials.iloc[0]
    assert (trial.learning_rate, trial.beta2, trial.label_smoothing) == (0.003, 0.95, smoothing)
    assert trial.r == (1.0 if space else None)


def test_hparams_stand_in_for_a_search_space_and_belong_to_the_trial(tmp_path):
    path = write_submission(tmp_path, "assert hyperparameters.rate == 0.5")
    settings = {"submission_path": path, "tuning_ruleset": "external"}
    run(tmp_path, "--hparams=rate=0.5", "--steps=2", QUICK, **settings)
    flags = "--hparams=rate=0.25", "--steps=2", "--resume_last_run", QUICK
    assert "--hparams was ['rate=0.5']" in run(tmp_path, *flags, status=2, **settings).stderr


def test_a_hyperparameter_without_effect_is_refused(tmp_path):
    typo = run(tmp_path, "--hparams=learning_rat=0.1", status=2)
    assert "Did you mean 'learning_rate'" in typo.stderr
    path = write_submission(tmp_path, "hyperparameters.beta")
    ignored = run(
        tmp_path, "--hparams=rate=0.1", "--hparams=beta=1", submission_path=path, status=2
    )
    assert "has not read the hyperparameter rate by" in ignored.stderr


@pytest.mark.parametrize(("value", "status"), [("1e30", "diverged"), ("1.0", "failed")])
def test_a_crash_on_numbers_that_overflowed_is_a_divergence(tmp_path, value, status):
    step = f"next(params.parameters()).data.fill_({value}); raise RuntimeError('no convergence')"
    path = write_submission(tmp_path, step)
    run(tmp_path, "--steps=5", submission_path=path, status=int(status == "failed"))
    assert Records(tmp_path).summary["status"] == status


@pytest.mark.parametrize(
    ("optimizer", "hparams", "words"),
    [
        ("SGD", "momentum=0.9,nesterov=flase", "takes for true"),
        ("SGD", 'momentum=0.9,nesterov="no"', "takes for true"),
        ("Adam", "betas=[0.5,0.6],beta1=0.8", "part of betas"),
        ("Adam", "lr=0.1", "Did you mean 'learning_rate'"),
    ],
)
def test_values_that_would_mislead_are_refused(tmp_path, optimizer, hparams, words):
    settings = {"submission_path": f"torch.optim:{optimizer}", "status": 2}
    assert words in run(tmp_path, f"--hparams={hparams}", **settings).stderr


def test_quotes_in_a_flagfile_are_not_part_of_the_value(tmp_path):
    lines = ['--experiment_dir="my runs"', "--workload='a b'", "--hparams=kind='x'"]
    (tmp_path / "flags").write_text("\r\n".join(lines))
    arguments = [f"--flagfile={tmp_path / 'flags'}", '--experiment_name="as typed"']
    assert flags.parse(RunConfig, arguments) == {
        "experiment_dir": "my runs",
        "workload": "a b",
        "hparams": ["kind='x'"],
        "experiment_name": '"as typed"',
    }
