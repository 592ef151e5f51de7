"""Each finding, from a submission that has the fault. Independent faults share a submission."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from algorithmic_efficiency.check.results import CHECKS
from tests.check.submissions import Report, write
from tests.harness import snapshot
from tests.support import ROOT, algoeff

# What only a whole run can pass.
NEED_A_RUN = {"hyperparameters", "rules", "NaNs", "loss", "compiling", "ranks", "resuming"}


def test_a_sound_submission_passes_and_nothing_is_left(tmp_path, tmp_path_factory):
    for name in ("own", "tmp"):
        (tmp_path / name).mkdir()
    write(
        tmp_path / "own",
        "jax",
        before="""
            assert isinstance(workload, spec.Workload) and not hasattr(workload, "_optional")
            rate = hyperparameters.learning_rate * getattr(hyperparameters, "boost", 1)
            if hasattr(hyperparameters, "grad_clip"):
                rate /= hyperparameters.grad_clip
            if global_step > 10_000:
                rate *= hyperparameters.late_factor
            optimizer_state["count"] = optimizer_state.get("count", 0) + 1
            rate /= 1 + optimizer_state["count"] / 100
        """,
        space={"learning_rate": 0.1, "late_factor": 0.5, "dropout_rate": 0.1},
    )
    before = snapshot(tmp_path)
    # The variables of a launcher round the check must not reach its runs.
    env = {"TMPDIR": str(tmp_path / "tmp"), "SLURM_PROCID": "1", "SLURM_NTASKS": "4"}
    # As on a new machine, where this may be the first command of all.
    env["ALGOEFF_CACHE_DIR"] = str(tmp_path_factory.mktemp("home") / "no" / "cache")
    report = Report("own", status=0, cwd=tmp_path, env=env)
    report.expect()
    assert f"No findings, {len(CHECKS)} passed, 0 not checked.\n" in report.output
    assert snapshot(tmp_path) == before and not any((tmp_path / "tmp").iterdir())


def test_faults_that_a_run_survives(tmp_path):
    path = write(
        tmp_path,
        "pmap",
        before="""
            global calls
            calls += 1
            rate = -hyperparameters.learning_rate / calls
            if global_step > 10_000:
                rate *= hyperparameters.weight_decy
            if global_step == 3:
                workload.step_hint = 5
                type(workload).loss_fn = staticmethod(workload.loss_fn)
                workload._dropout_rate(spec.ForwardPassMode.EVAL, None)
                workload.init_model_fn(rng)
                workload.pipeline.assemble("validation", numpy.arange(1), 1)
                numpy.load(workload.pipeline.prepared.folder / "test" / "labels.npy")
        """,
        extra="""
            import numpy
            calls = 0
            DEFAULTS = dict(weight_decay=0.1)
            def get_batch_size(name):
                return {"ogbg": 100, "wmt": 64.0, "fastmri": 32, "finewebedu_lm": 4}[name]
        """,
        space={"learning_rate": 0.1, "weight_decay": 0.1},
    )
    report = Report(path)
    report.expect({"batch sizes", "hyperparameters", "rules", "loss", "ranks", "resuming"})
    sizes = report["batch sizes"]
    assert "has none for criteo1tb, imagenet_resnet, imagenet_vit, librispeech_conformer" in sizes
    assert "returns 100 for ogbg. Use a multiple of 8" in sizes and "64.0 for wmt." in sizes
    assert "fastmri" not in sizes and "finewebedu_lm" not in sizes
    assert "reads weight_decy (not weight_decay), which" in report["hyperparameters"]
    assert "never reads weight_decay," in report["hyperparameters"]
    for breach in (
        *("sets workload.step_hint", "changes loss_fn", "workload._dropout_rate"),
        *("workload.init_model_fn", "reads the validation data", "reads the test data"),
    ):
        assert breach in report["rules"]
    assert "psum" in report["ranks"]
    assert "training changes calls of submission.py." in report["resuming"]


def test_compiling_in_every_step_and_nans(tmp_path):
    path = write(
        tmp_path,
        "jax",
        before="""
            rate = jax.jit(lambda x: x * hyperparameters._asdict()["learning_rate"])(1.0)
            rate = rate if global_step != 7 else float("nan")
        """,
        space={"learning_rate": 0.1, "nesterov": True},
    )
    report = Report(path)
    report.expect({"compiling", "NaNs"}, {"hyperparameters", "loss", "ranks", "resuming"})
    assert "at step 7." in report["NaNs"] and "10 of 10 steps" in report["compiling"]
    assert "never names nesterov," in report["hyperparameters"]
    assert "Cut short" in report["training"]


def test_a_crash_on_one_rank_is_a_finding_with_its_place(tmp_path):
    path = write(
        tmp_path,
        "pytorch",
        before="""
            rank = int(os.environ["RANK"])
            rate *= 1 + rank
            if global_step == 2:
                workload.eval_model(100, params, None)
            if global_step == 5 and rank == 1:
                helper(hyperparameters)
        """,
        extra="def helper(h):\n    return h.momentum\n",
        space={"dropout_rate": 0.1},
    )
    report = Report(path)
    findings = {"training", "hyperparameters", "ranks", "rules"}
    report.expect(findings, NEED_A_RUN - findings)
    line = len(path.read_text().splitlines())
    assert f"at step 5, raised AttributeError (submission.py, line {line})" in report["training"]
    assert "reads momentum, which" in report["hyperparameters"]
    assert "workload.eval_model" in report["rules"]


def test_a_wrong_signature_leaves_the_rest_unchecked(tmp_path):
    report = Report(write(tmp_path, "jax", extra="def data_selection(queue): pass"))
    report.expect({"signatures"}, set(CHECKS) - {"signatures"})
    assert "def data_selection(workload, input_queue," in report["signatures"]


def test_a_hang_is_a_finding_with_its_place(tmp_path):
    path = write(tmp_path, "jax", extra="def init_optimizer_state(*_):\n    time.sleep(1000)\n")
    report = Report(path, "--timeout=5")
    report.expect({"training"}, NEED_A_RUN)
    assert "hung in init_optimizer_state (submission.py, line" in report["training"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ({"extra": "def broken(:"}, "training", "SyntaxError: invalid syntax (submission.py"),
        ({"before": "os._exit(0)"}, "training", "died (exit status 0) after 0 steps"),
        ({"before": "return params, {}, None"}, "signatures", "returned (dict, dict, NoneType)"),
        ({"before": "hyperparameters.beta"}, "hyperparameters", "self-tuning passes None"),
    ],
)
def test_other_ways_to_fail(tmp_path, fault, check, words):
    report = Report(write(tmp_path, "jax", **fault))
    assert check in report.having("FINDING") and words in report[check], report.output
    assert not report.having("ok") & NEED_A_RUN


@pytest.mark.slow
def test_torch_compile_in_every_step_and_state_that_cannot_be_saved(tmp_path):
    path = write(
        tmp_path,
        "pytorch",
        before="""
            rate = float(scaled(torch.ones(()), f"step {global_step}"))
            optimizer_state.setdefault("steps", iter(range(1000)))
        """,
        extra="""
            @torch.compile(mode="max-autotune")
            def scaled(x, label):
                return x / len(label)
        """,
    )
    report = Report(path)
    assert report.having("FINDING") == {"compiling", "resuming"}, report.output
    assert "TORCH_LOGS" in report["compiling"] and "['steps']" in report["resuming"]


@pytest.mark.slow
def test_chance_is_not_taken_for_lost_state(tmp_path):
    path = write(tmp_path, "jax", before="rate *= 1 + os.urandom(1)[0] / 256")
    report = Report(path, status=0)
    report.expect(not_checked={"resuming"})
    assert "Two unbroken runs" in report["resuming"]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["shampoo/pytorch", "examples/pipeline_stages.py", "new"])
def test_no_false_findings(tmp_path, path):
    flags = []
    if path == "new":
        algoeff("new", "--framework=jax", f"--submission_path={(path := tmp_path)}")
    elif not path.endswith(".py"):
        path, framework = path.split("/")
        flags = [f"--framework={framework}"]
    Report(path, *flags, status=0).expect()


@pytest.mark.slow
def test_a_terminated_check_leaves_no_process_and_no_file(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    started = tmp_path / "started"
    path = write(tmp_path, "jax", before=f"open({str(started)!r}, 'w').close(); time.sleep(1000)")
    command = [sys.executable, "-m", "algorithmic_efficiency", "check", f"--submission_path={path}"]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(scratch)}) as check:
        while not started.exists():
            assert check.poll() is None
            time.sleep(0.05)
        children = psutil.Process(check.pid).children(recursive=True)
        check.terminate()
    assert check.returncode == 128 + signal.SIGTERM
    # Those that have ended may wait a moment for init to reap them.
    assert children and not psutil.wait_procs(children, timeout=10)[1]
    assert not any(scratch.iterdir())
