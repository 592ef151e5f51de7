"""`algoeff doctor` on sound machines, and on ones with a fault put in."""

import functools
import os
import signal
import time

import pytest

from algorithmic_efficiency.doctor import collective, device, references, training
from algorithmic_efficiency.doctor.processes import ProcessError, Processes
from algorithmic_efficiency.launch.launcher import Launcher
from tests.doctor.support import with_nvidia_smi, with_site_code
from tests.study.support import SUBMISSION
from tests.support import QUICK_XLA_FLAGS, algoeff

CPU = device.Devices("cpu", ["cpu"])
WITHOUT_EXTRAS = """
import sys
extras = "rdkit mlxtend cv2 PIL simplejpeg isal pyarrow h5py nilearn sentencepiece soundfile"
extras += " huggingface_hub tokenizers tensorflow_datasets chex jraph skimage {other}"
sys.modules.update(dict.fromkeys(extras.split()))
"""


def end_to_end(test):
    return pytest.mark.slow(pytest.mark.end_to_end(test))


@end_to_end
@pytest.mark.parametrize(("framework", "other"), [("pytorch", "jax"), ("jax", "torch")])
def test_one_framework_and_no_other_extra_is_enough(tmp_path, framework, other):
    env = with_site_code(tmp_path, WITHOUT_EXTRAS.format(other=other))
    env |= {"ALGOEFF_CACHE_DIR": str(tmp_path / "cache"), "NCCL_DEBUG": "WARN"}
    env["XLA_FLAGS"] = QUICK_XLA_FLAGS
    env |= {"NVIDIA_API_KEY": "private", "DATABASE_URL": "private"}
    done = algoeff("doctor", "--timeout=900", env=env, cwd=tmp_path, timeout=1800)
    assert f"\n{framework}\n" in done.stdout and "No findings, 4 passed" in done.stdout
    report = (tmp_path / "algoeff-doctor.txt").read_text()
    assert done.stdout.partition("Report: ")[0] in report
    assert "numpy==" in report and "NCCL_DEBUG=WARN" in report and "private" not in report


@end_to_end
def test_an_unused_card_is_a_finding(tmp_path):
    flags = "--checks=device", f"--output={tmp_path / 'report'}"
    done = algoeff("doctor", *flags, env=with_nvidia_smi(tmp_path), status=1)
    assert "Card 0: Tesla V100-SXM2-16GB, 16384 MiB, compute capability 7.0" in done.stdout
    assert done.stdout.count("It does not use the Tesla V100") == 2
    assert "2 findings, 0 passed" in (tmp_path / "report").read_text()


@end_to_end
def test_a_device_that_does_not_work_ends_the_checks(tmp_path):
    done = algoeff("doctor", "--framework=jax", "--device=mps", cwd=tmp_path, status=1)
    assert "--device=mps is not available to JAX" in done.stdout
    assert "1 finding, 0 passed, 3 not checked" in done.stdout


def test_mistakes_in_the_input_come_before_any_check(tmp_path):
    done = algoeff("doctor", f"--output={tmp_path / 'missing' / 'report'}", status=2)
    assert "Cannot write --output=" in done.stderr and not done.stdout
    env = with_site_code(tmp_path, "import sys; sys.modules.update(torch=None, flax=None)")
    done = algoeff("doctor", env=env, cwd=tmp_path, status=2)
    assert "No framework is installed" in done.stderr and "[pytorch]" in done.stderr


# Each fault is put in only while the file of its name exists, so that one server does for all.
FAULTS = """
import pathlib, sys
if "fork_server" in " ".join(sys.orig_argv):
    import torch

    def spoil(owner, name, fault):
        exact = getattr(owner, name)
        is_on = pathlib.Path(__file__).with_name(name).exists
        setattr(owner, name, lambda *a, **k: fault(exact, *a, **k) if is_on() else exact(*a, **k))

    def without_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\\nFor debugging, consider")

    def lost_on_rank_1(exact, tensor):
        exact(tensor if torch.distributed.get_rank() == 0 else tensor.clone())

    spoil(torch.Tensor, "__matmul__", lambda exact, *a: exact(*a) + 1)
    spoil(torch, "from_numpy", without_kernel)
    spoil(torch.distributed, "all_reduce", lost_on_rank_1)
    spoil(torch.nn.functional, "linear", lambda exact, *a: exact(*a) * 1.01)
    spoil(torch.nn.functional, "conv2d", without_kernel)
"""


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with Launcher(with_site_code(folder, FAULTS)) as launcher:
        launcher.switches = folder / "site"
        yield launcher


@pytest.fixture
def processes(launcher, tmp_path):
    return Processes("pytorch", launcher, tmp_path, timeout_s=600)


def check_device(processes):
    return device.check(processes, "auto", [])[0]


def check_references(processes):
    two = {name: references.load()[name] for name in ("mnist_mini", "fastmri_mini")}
    return references.check(processes, CPU, two)


@end_to_end
@pytest.mark.parametrize(
    ("fault", "check", "message"),
    [
        ("__matmul__", check_device, "Device 0 (cpu) gives a wrong matrix product"),
        ("from_numpy", check_device, "RuntimeError: CUDA error: no kernel image is available."),
        ("all_reduce", lambda p: collective.check(p, CPU), "is right on only 1 of them"),
        ("linear", check_references, "mnist_mini has an error of"),
        ("conv2d", check_references, "fastmri_mini fails: RuntimeError: CUDA error: no kernel"),
    ],
)
def test_a_fault_is_found(processes, fault, check, message):
    (switch := processes.launcher.switches / fault).touch()
    try:
        result = check(processes)
    finally:
        switch.unlink()
    assert result.status == "FINDING" and message in result.text


FORGETS_ITS_MOMENTS = """
_steps_in_this_process = []
_exact = update_params

def update_params(**arguments):
    if not _steps_in_this_process:
        names = "workload", "current_param_container", "model_state", "hyperparameters", "rng"
        arguments["optimizer_state"] = init_optimizer_state(*map(arguments.get, names))
    _steps_in_this_process.append(1)
    return _exact(**arguments)
"""
STANDS_STILL = """
def update_params(optimizer_state, current_param_container, model_state, hyperparameters, **_):
    hyperparameters.learning_rate
    return optimizer_state, current_param_container, model_state
"""


@end_to_end
@pytest.mark.parametrize(
    ("code", "message"),
    [(FORGETS_ITS_MOMENTS, "more than rounding"), (STANDS_STILL, "does not learn")],
    ids=["lost state", "no learning"],
)
def test_a_run_that_goes_wrong_is_found_even_with_a_gpus_tolerance(
    processes, tmp_path, monkeypatch, code, message
):
    monkeypatch.setattr(training, "MAX_GAP_ON_CPU", training.MAX_GAP_ON_GPU)
    (path := tmp_path / "code" / "faulty.py").parent.mkdir()
    path.write_text(SUBMISSION.format(framework="pytorch") + code)
    result = training.check(processes, CPU, str(path))
    assert result.status == "FINDING" and message in result.text


@end_to_end
def test_a_hang_and_a_crash_end_only_their_check(processes):
    with pytest.raises(ProcessError, match=r"died \(Killed"):
        processes.run(functools.partial(signal.raise_signal, signal.SIGKILL))
    assert processes.call(os.getpid) != [os.getpid()]
    processes.timeout_s = 1
    with pytest.raises(ProcessError, match="did not end within 1 seconds"):
        processes.run(functools.partial(time.sleep, 600))
