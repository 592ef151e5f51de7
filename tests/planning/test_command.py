"""`algoeff plan`, `api.plan` and the number that --micro_batches=auto stands for."""

import csv
import re
import shlex
import types

import psutil
import pytest

from algorithmic_efficiency import api, rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.memory import auto
from tests.harness import FRAMEWORKS, Records, make_backend, run, write_submission
from tests.planning.support import GIB
from tests.support import algoeff

GOOD = {
    "submissions": "nadamw",
    "workloads": "ogbg",
    "framework": "pytorch",
    "device_memory_gb": 24,
}


def test_a_plan_without_data_or_a_gpu(tmp_path):
    broken = write_submission(tmp_path, "raise KeyError('no such layer')", name="broken.py")
    done = algoeff(
        *("plan", f"--submissions=nadamw,{broken}", "--workloads=criteo1tb,fastmri"),
        *("--framework=pytorch", "--devices=1", "--device_memory_gb=8", "--tuning_ruleset=self"),
        f"--output={tmp_path / 'plan.csv'}",
        status=1,
    )
    with (tmp_path / "plan.csv").open() as file:
        criteo, fastmri, failed, _ = csv.DictReader(file)
    assert criteo["fits"] == "False" and "optimizer state alone take 8.0" in criteo["problem"]
    assert (fastmri["micro_batches"], fastmri["fits"], fastmri["problem"]) == ("2", "True", "")
    assert 6 < float(fastmri["peak_gib"]) < 6.8
    # Three studies of one trial, at 1.5 times the budget, which is for eight cards.
    assert float(fastmri["worst_case_hours"]) == pytest.approx(3 * 1.5 * 4430 * 8 / 3600, rel=1e-4)
    assert failed["peak_gib"] == failed["fits"] == ""
    assert re.search(r"KeyError: 'no such layer' \(.*broken.py, line \d+\)", failed["problem"])
    assert "8 is a guess" in " ".join(done.stdout.split())

    # The study that it prints gets as far as looking for the data.
    command = shlex.split(done.stdout.rpartition("  algoeff ")[2].replace("\\\n", ""))
    assert {"--micro_batches=auto", "--budget_scale=8", "--device=cuda"} <= set(command)
    more = "--device=cpu", "--dry_run", f"--data_dir={tmp_path}"
    assert "algoeff data prepare" in algoeff(*command, *more, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device_memory_gb": 0}, "--device_memory_gb is 0"),
        ({"device_memory_gb": None}, "--device_memory_gb=24"),
        ({"devices": 0}, "--devices is 0"),
        ({"workloads": "ogbh"}, "Did you mean 'ogbg'"),
        ({"submissions": "nadam_w"}, "nadam_w"),
        ({"micro_batches": "some"}, "--micro_batches is 'some'"),
        ({"budget_scale": 0}, "--budget_scale is 0"),
        ({"budget_scale": 2, "workloads": "mnist_mini"}, "is in steps"),
        ({"time_steps": True}, "--time_steps needs 1 GPU"),
        ({"output": "/no/such/folder/plan.csv"}, "--output"),
    ],
)
def test_bad_input_is_refused(options, message, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match=message):
        api.plan(**GOOD | options)


@pytest.mark.slow
def test_the_savings_are_those_of_the_smaller_plans(capsys):
    options = GOOD | {"device_memory_gb": 80, "submissions": "lion"}
    api.plan(**options | {"workloads": "qualification,fastmri"})
    (line,) = re.findall(r"--workloads=qualification .*", capsys.readouterr().out)
    hours = api.plan(**options | {"workloads": "qualification"}).worst_case_hours.sum()
    assert f"leaving {hours:,.0f}; 90.0 GB of downloads, 57.0 GB kept" in line


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "devices"), [("pytorch", 2), ("jax", 1)])
def test_timed_steps_set_the_budget_scale(framework, devices):
    options = {"workloads": "mnist", "framework": framework, "devices": devices}
    options |= {"device": "cpu", "time_steps": True, "torch_compile": False, "batch_size": 2048}
    (row,) = api.plan(**GOOD | options).itertuples()
    goal = rules.default_goal("mnist")
    needed = max(1, 1.1 * row.measured_step_s * goal.step_hint / goal.budget_s)
    assert 0.999 * needed <= row.budget_scale < needed + 0.101
    assert row.measured_peak_gib > row.training_gib


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_workload_of_ones_own_is_planned(framework):
    workload = f"examples/one_file_{framework}.py"
    (row,) = api.plan(**GOOD | {"workloads": workload, "framework": framework}).itertuples()
    assert row.fits and row.training_gib > row.state_gib > 0


@pytest.mark.slow
def test_jax_outside_jit_gets_no_figure(tmp_path):
    step = "workload.model_fn(params, batch, None, spec.ForwardPassMode.EVAL, rng, False)"
    options = {"workloads": "mnist", "framework": "jax", "tuning_ruleset": "self"}
    with pytest.raises(InputError, match=r"outside jax\.jit"):
        api.plan(**GOOD | options | {"submissions": [write_submission(tmp_path, step)]})


@pytest.mark.slow
def test_auto_follows_the_size_of_the_machine(monkeypatch):
    names = {"submission_path": "nadamw", "experiment_dir": "-", "experiment_name": "-"}
    config = RunConfig(workload="fastmri", framework="pytorch", **names)
    arguments = config, finding.find_source("nadamw", "pytorch"), make_backend("pytorch")
    machine = types.SimpleNamespace(total=6 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    assert auto.least_micro_batches(*arguments) == 4
    machine.total = GIB / 10
    with pytest.raises(InputError, match="no number that fits"):
        auto.least_micro_batches(*arguments)


@pytest.mark.slow
def test_a_run_with_auto_records_its_number(tmp_path):
    done = run(tmp_path, micro_batches="auto", max_global_steps=2)
    assert "With --micro_batches=1, an estimated" in done.output
    assert Records(tmp_path).json("meta_data_0.json")["micro_batches"] == 1
