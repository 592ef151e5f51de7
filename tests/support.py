"""Running the command line as a user does, and finding the real data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
GOLDEN = ROOT / "tests" / "golden"
# Of the workloads that a test makes in its own process. benchmarks/accelerator.py sets it.
DEVICE = os.environ.get("ALGOEFF_TEST_DEVICE", "cpu")


def external(relative):
    """A path in the folder of real data and logs, which may not be redistributed."""
    path = Path(os.environ.get("ALGOEFF_TEST_DATA", ROOT.parent / "shared")) / relative
    if not path.exists():
        pytest.skip(f"needs {relative} under ALGOEFF_TEST_DATA")
    return path


def python(*arguments, status=0, env=None, cwd=ROOT, timeout=300):
    """Runs Python and checks its exit status. `.output` is stdout and stderr together."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    done.output = done.stdout + done.stderr
    assert done.returncode == status, done.output
    if status == 2:
        assert "Traceback" not in done.output, done.output
    return done


def algoeff(*arguments, **options):
    return python("-m", "algorithmic_efficiency", *arguments, **options)
