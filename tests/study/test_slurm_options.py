"""The CPUs that a study's jobs ask Slurm for."""

import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.launch import slurm


def options(given, framework="pytorch", ranks=4, cores=None, device="auto"):
    return slurm.sbatch_options(given.split(), framework, ranks, cores, device)


@pytest.mark.parametrize(
    ("given", "settings", "cpus"),
    [
        ("gpus-per-node=4", {}, 8),
        ("gpus=a100:4", {}, 8),
        ("gres=tmpfs:10G,gpu:a100:4", {}, 8),
        ("gres=gpu", {"ranks": 1}, 8),
        ("tres-per-task=gres/gpu=1", {}, 8),
        ("partition=gpu", {"device": "cuda"}, 8),
        ("gpus-per-node=2 nodes=2", {"framework": "jax"}, 16),
        ("partition=gpu", {}, 1),
        ("gpus-per-node=0 gres=gpu:0,gpumem:8G", {}, 1),
        ("gpus-per-node=4", {"device": "cpu"}, 1),
        ("", {"framework": "jax"}, 4),
        ("gpus-per-node=4", {"cores": 12}, 3),
        ("gpus-per-node=4 cpus-per-task=5", {"cores": 12}, 5),
        ("gpus-per-node=4 cpus_per_gpu=6", {"framework": "jax"}, 24),
    ],
)
def test_the_cpus_of_a_task(given, settings, cpus):
    found = options(given, **settings)
    assert int(found["cpus-per-task"]) == cpus and "cpus-per-gpu" not in found


@pytest.mark.parametrize(
    ("given", "cores", "message"),
    [
        ("cpus-per-gpu=many", None, "Give a number above 0"),
        ("cpus-per-gpu=4", 16, "cpus-per-gpu and --cores_per_trial both"),
        ("cpus-per-gpu=4 cpus-per-task=4", None, "cpus-per-gpu and cpus-per-task both"),
    ],
)
def test_contradicting_cpus_are_refused(given, cores, message):
    with pytest.raises(InputError, match=message):
        options(given, cores=cores)
