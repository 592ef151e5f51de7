"""The Python API, as a script or a notebook uses it. Each test is one such process."""

import json
import signal
import textwrap

import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.errors import InputError
from tests.harness import Records, run, write_submission
from tests.support import ROOT, python

START = """
from algorithmic_efficiency import api

def train(name, **options):
    usual = dict(submission_path="nadamw", workload="mnist_mini", framework="pytorch", rng_seed=0,
                 tuning_ruleset="self", max_global_steps=30, experiment_dir=".", quiet=True)
    return api.run(experiment_name=name, **usual | options)
"""

# What a notebook's cell defines: a class, a function and a constant, none of them in a module.
CELL = """
import torch
from algorithmic_efficiency.submissions.pytorch import define_submission

MOMENTUM = {momentum}

class Mine(torch.optim.SGD):
    def __init__(self, params, rate):
        super().__init__(params, rate, momentum=MOMENTUM if rate not in {{"a", "b"}} else 0)

def make(model, h):
    return Mine(model.parameters(), h.learning_rate)

mine = define_submission(globals(), make, dict(learning_rate=0.0001))
"""


def script(folder, *parts, **options):
    source = "\n".join(map(textwrap.dedent, (START, *parts)))
    return python("-c", source, cwd=folder, **{"framework": "pytorch", **options})


def test_importing_it_loads_nothing_heavy():
    code = "import sys; from algorithmic_efficiency import api; print(*sys.modules)"
    modules = set(python("-c", code, fresh=True).stdout.split())
    assert not modules & {"torch", "jax", "numpy", "pandas", "matplotlib", "absl"}


def test_calls_repeat_in_any_thread_and_framework_and_leave_the_process_as_it_was(tmp_path):
    code = """
    import logging, os, random, signal, sys
    from concurrent.futures import ThreadPoolExecutor
    import jax, optax, flax.linen, numpy as np, pandas, torch

    def state():
        return (
            random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
            dict(os.environ), [*sys.path], signal.getsignal(signal.SIGINT),
            [*logging.root.handlers], logging.getLogger("algorithmic_efficiency").level,
        )

    del os.environ["JAX_PLATFORMS"]
    before = state()
    first = train("first")
    assert state() == before
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(train, name) for name in ("second", "third")]
        in_jax = pool.submit(train, "jax", framework="jax").result()
    for results in [*(call.result() for call in calls), train("last")]:
        assert results.evaluations["validation/loss"].equals(first.evaluations["validation/loss"])
    assert in_jax.trials["framework"].tolist() == ["jax"]
    assert in_jax.evaluations["global_step"].tolist() == [1, 25, 30]
    assert first.trials["learning_rate"].tolist() == [0.0017486387539278373]
    """
    shown = script(tmp_path, code).output.splitlines()
    # On a busy machine a trial says that it had to wait for a core.
    assert not [line for line in shown if "free CPU core" not in line]
    run(tmp_path, max_global_steps=30)
    assert Records(tmp_path).untimed_rows() == Records(tmp_path, name="last").untimed_rows()


def test_no_failure_of_a_submission_ends_the_interpreter(tmp_path):
    for name, step in {
        "raises": "raise KeyError('the cause')",
        "exits": "raise SystemExit(0)",
        "stops": f"os.kill(os.getpid(), {int(signal.SIGINT)})",
    }.items():
        write_submission(tmp_path, step, name=f"{name}.py")
    code = """
    for name in ("raises", "exits", "stops"):
        try:
            train(name, submission_path=f"{name}.py")
        except (Exception, KeyboardInterrupt) as error:
            print(type(error).__name__, api.load_results(name).trials["status"][0])
    print(train("afterwards").trials["global_step"][0])
    """
    assert script(tmp_path, code).stdout.split("\n") == [
        *("KeyError failed", "RuntimeError failed", "Interrupted interrupted", "30", "")
    ]


def test_a_cells_submission_runs_resumes_in_a_new_session_and_is_noticed_when_edited(tmp_path):
    study = """
    results = api.study(
        submissions={"mine": mine}, workloads="mnist_mini", framework="pytorch", num_studies=1,
        tuning_ruleset="self", max_global_steps=30, experiment_dir="race", quiet=True,
    )
    seed = int(results.trials["seed"][0])
    alone = train("alone", submission_path=globals(), trial_seed=seed, max_global_steps=25)
    assert alone.evaluations["validation/loss"].equals(results.evaluations["validation/loss"][:2])
    print(results.trials["validation/loss"][0])
    """
    expected = script(tmp_path, CELL.format(momentum=0.9), study).stdout
    resume = """
    results = train("alone", submission_path=mine, rng_seed=None, resume_last_run=True)
    print(results.trials["validation/loss"][0])
    """
    edited = script(tmp_path, CELL.format(momentum=0.8), resume, status=1)
    assert "the submission's source hash was" in edited.stderr
    # Another hash seed orders sets differently, as in a new kernel.
    again = script(tmp_path, "\n\n", CELL.format(momentum=0.9), resume, env={"PYTHONHASHSEED": "7"})
    assert again.stdout == expected and Records(tmp_path, name="alone").summary["launches"] == 2


def test_a_trials_point_seed_and_key_are_chosen_independently(tmp_path):
    code = """
    points = [{"learning_rate": rate} for rate in (0.001, 0.01, 0.001)]
    tuned = dict(tuning_ruleset="external", tuning_search_space=points, num_tuning_trials=3)
    for name, seed in {"shared": 5, "derived": None}.items():
        trials = train(name, trial_seed=seed, max_global_steps=2, **tuned).trials
        print(trials["seed"].tolist(), trials["validation/loss"].nunique())
    """
    shared, derived = script(tmp_path, code).stdout.splitlines()
    assert shared == "[5, 5, 5] 2"
    # The first is the seed that release 0.1 gave trial 1 of --rng_seed=0.
    sample = ROOT / "tests/samples/trial_v1/mnist_mini_jax/trial_1/meta_data_0.json"
    assert derived.startswith(f"[{json.loads(sample.read_text())['trial_seed']}, ")
    assert derived.endswith("] 3")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"max_global_step": 3}, "Did you mean 'max_global_steps'?"),
        ({"workload": None}, "Missing --workload"),
        ({"max_global_steps": 2.5}, "Give a whole number"),
        ({"max_global_steps": True}, "Give a whole number"),
        ({"overwrite": "no"}, "Give True or False"),
        ({"experiment_name": 3}, "Give a string"),
        ({"submission_path": 3}, "is not a submission"),
        ({"workload_options": {"depth": 3}}, "Choose from: width, step_hint"),
        ({"tuning_search_space": [{"learning_rate": float("nan")}]}, "NaN is not"),
        ({"tuning_search_space": {"learning_rate": 0.1}}, "'learning_rate' is 0.1"),
        ({"tuning_search_space": [{"learning_rate": print}]}, "Use only numbers"),
        ({"tuning_search_space": []}, "expected a list of points"),
    ],
    ids=str,
)
def test_a_mistake_raises_input_error_and_writes_nothing(tmp_path, changes, words):
    options = {"submission_path": "nadamw", "workload": "mnist_mini", "framework": "pytorch"}
    options |= {"experiment_dir": tmp_path, "experiment_name": "test", **changes}
    with pytest.raises(InputError) as caught:
        api.run(**options)
    assert words in str(caught.value)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.end_to_end
def test_the_example_notebook_runs(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "examples" / "first_optimizer.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert "image/png" in json.dumps(notebook)
    trials = api.load_results(tmp_path / "runs" / "signum_race").trials
    assert sorted(trials["submission"]) == ["nadamw", "nadamw", "signum", "signum"]
    assert not trials["error"].any() and (tmp_path / "runs" / "signum.safetensors").exists()
