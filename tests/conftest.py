"""Settings for every test and every process that a test starts."""

import compileall
import os
import signal

import pytest

from tests.support import DEVICE, QUICK_XLA_FLAGS, ROOT

os.environ.update(
    # Tests run side by side, a core each.
    OMP_NUM_THREADS="1",
    # Nothing may leave this machine.
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    NO_GCE_CHECK="true",
    GLOO_SOCKET_IFNAME="lo",
)
if DEVICE == "cpu":
    os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
else:
    # Both frameworks share the GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# A shell starts a background job with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    is_quick = config.option.markexpr.startswith("not slow")
    os.environ["XLA_FLAGS"] = QUICK_XLA_FLAGS if is_quick else "--xla_backend_optimization_level=1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests in longest.txt would take `make test` past 8 minutes. CI runs them after it."""
    longest = (ROOT / "tests" / "longest.txt").read_text().splitlines()
    for item in items:
        if item.nodeid in longest:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.end_to_end)


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory, worker_id, pytestconfig):
    """A cache that all workers share, so each mini is made once and the user's is left alone."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "cache"
    os.environ["ALGOEFF_CACHE_DIR"] = str(folder)
    # Studies of tests that run side by side must not count as each other's neighbours.
    os.environ["ALGOEFF_CLAIMS_DIR"] = str(base / "claims")
    # Most runs compile what another has compiled already. `pytest --cache-clear` empties this.
    kept = getattr(pytestconfig, "cache", None)
    compiled = kept.mkdir("compiled") if kept else folder.with_name("compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(compiled)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return folder


def pytest_sessionstart():
    """Even under PYTHONDONTWRITEBYTECODE, or each of a few hundred launches would do this."""
    for package in ("algorithmic_efficiency", "scoring", "submissions", "workloads"):
        compileall.compile_dir(ROOT / package, quiet=2)
