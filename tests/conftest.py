"""Settings for every test and every process that a test starts."""

import os

import pytest

os.environ.update(
    # Tests run side by side, a core each.
    OMP_NUM_THREADS="1",
    JAX_PLATFORMS="cpu",
    # Nothing may leave this machine.
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    NO_GCE_CHECK="true",
    GLOO_SOCKET_IFNAME="lo",
)


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory, worker_id):
    """A cache that all workers share, so each mini is made once and the user's is left alone."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "cache"
    os.environ["ALGOEFF_CACHE_DIR"] = str(folder)
    return folder
