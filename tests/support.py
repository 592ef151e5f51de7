"""Running the command line as a user does, and finding the real data."""

import os
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from tests import processes
from tests.processes import ROOT

GOLDEN = ROOT / "tests" / "golden"
# Of the workloads that a test makes in its own process. benchmarks/accelerator.py sets it.
DEVICE = os.environ.get("ALGOEFF_TEST_DEVICE", "cpu")
# Most of a JAX test's time would otherwise go on optimising code that runs a few times.
QUICK_XLA_FLAGS = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_disable_expensive_passes=true"
)
if metadata.version("jax").startswith("0.10."):
    QUICK_XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"


def external(relative):
    """A path in the folder of real data and logs, which may not be redistributed."""
    path = Path(os.environ.get("ALGOEFF_TEST_DATA", ROOT.parent / "shared")) / relative
    if not path.exists():
        pytest.skip(f"needs {relative} under ALGOEFF_TEST_DATA")
    return path


def python(*arguments, status=0, env=None, timeout=300, **options):
    """Runs Python and checks its exit status. `.output` is stdout and stderr together.

    `options` are those of `processes.start`: `cwd`, `framework` and `fresh`.
    """
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = processes.start(arguments, env=env or {}, stdout=stdout, stderr=stderr, **options)
        try:
            returncode = process.wait(timeout)
        except BaseException:
            process.kill()
            raise
        stdout.seek(0), stderr.seek(0)
        done = subprocess.CompletedProcess(arguments, returncode, stdout.read(), stderr.read())
    done.output = done.stdout + done.stderr
    assert done.returncode == status, done.output
    if status == 2:
        assert "Traceback" not in done.output, done.output
    return done


def algoeff(*arguments, **options):
    return python("-m", "algorithmic_efficiency", *arguments, **options)
