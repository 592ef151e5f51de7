import pytest

from tests.slurm import cluster


@pytest.fixture(scope="session")
def slurm_daemons(cache_dir):
    with cluster.running() as started:
        yield started


@pytest.fixture
def slurm(slurm_daemons):
    """The cluster, with an empty queue."""
    yield slurm_daemons
    slurm_daemons.cancel_jobs()
