import pytest

from algorithmic_efficiency.distributed.topology import Topology, detect
from algorithmic_efficiency.errors import InputError

TORCHRUN = {
    "RANK": "5",
    "WORLD_SIZE": "8",
    "LOCAL_RANK": "1",
    "LOCAL_WORLD_SIZE": "4",
    "MASTER_ADDR": "head",
    "MASTER_PORT": "29500",
}
# A batch script has these too.
JOB = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "gpu[3-6]",
    "SLURM_JOB_NUM_NODES": "4",
    "SLURM_NTASKS": "8",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
}
BATCH = JOB | {"ENVIRONMENT": "BATCH"}


def step(tasks=8, layout="2(x4)", rank=0, local_rank=0, node=0, nodes="gpu[3-6]", number=0):
    return BATCH | {
        "SLURM_STEP_ID": str(number),
        "SLURM_STEP_NUM_TASKS": str(tasks),
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_STEP_NODELIST": nodes,
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(local_rank),
        "SLURM_NODEID": str(node),
    }


def without(variables, name):
    return {key: value for key, value in variables.items() if key != name}


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({}, id="no launcher"),
        pytest.param({"RANK": "3"}, id="a stray RANK"),
        pytest.param(BATCH, id="batch script"),
        pytest.param(without(JOB, "SLURM_PROCID"), id="salloc"),
        pytest.param(step(1, "1", number=4294967290), id="salloc's interactive step"),
        pytest.param(step(1, "1"), id="srun -n1 in a larger job"),
    ],
)
def test_a_single_process(variables):
    assert detect(variables) == Topology()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        pytest.param(TORCHRUN, (5, 8, 1, 4, "head"), id="torchrun"),
        pytest.param(step(2, "1(x2)") | TORCHRUN, (5, 8, 1, 4, "head"), id="srun torchrun"),
        pytest.param(BATCH | TORCHRUN, (5, 8, 1, 4, "head"), id="torchrun in a batch script"),
        pytest.param(step(rank=5, local_rank=1, node=2), (5, 8, 1, 2, "gpu3"), id="srun"),
        pytest.param(
            step(2, "1(x2)", rank=1, node=1, nodes="gpu[5-6]"),
            (1, 2, 0, 1, "gpu5"),
            id="a step on part of the job",
        ),
        pytest.param(
            JOB | {"SLURM_PROCID": "3", "SLURM_LOCALID": "1"},
            (3, 8, 1, 2, "gpu3"),
            id="the job's variables alone",
        ),
        pytest.param(step() | {"MASTER_ADDR": "gpu3-ib"}, (0, 8, 0, 2, "gpu3-ib"), id="own host"),
    ],
)
def test_ranks(variables, expected):
    found = detect(variables)
    place = found.rank, found.world_size, found.local_rank, found.local_world_size
    assert (*place, found.host) == expected
    # What submissions are shown describes the same place.
    assert detect(found.torchrun_variables()) == found


@pytest.mark.parametrize(
    ("layout", "counts"),
    [("3,1", [3, 1]), ("4(x2),1", [4, 4, 1]), ("1,16(x10),2", [1, *[16] * 10, 2])],
)
def test_tasks_spread_unevenly(layout, counts):
    places = [detect(step(sum(counts), layout, node=node)) for node in range(len(counts))]
    assert [place.local_world_size for place in places] == counts


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("gpu1", "gpu1"),
        ("b,a", "b"),
        ("gpu[007-012]", "gpu007"),
        ("gpu[9,11-12],cpu[1-2]", "gpu9"),
        ("login,gpu[1,2]", "login"),
        ("gpu[07-09,12]-ib,login1", "gpu07-ib"),
        ("rack[2-3]-n[01,05]", "rack2-n01"),
        ("a100-st-p4d-[1-2].example.org", "a100-st-p4d-1.example.org"),
    ],
)
def test_rank_0_is_on_the_first_node(nodes, first):
    assert detect(step(nodes=nodes)).host == first


def test_ranks_agree_on_a_port_unless_one_is_given():
    assert detect(step()).port == detect(step(rank=7, local_rank=1, node=3)).port
    assert detect(step() | {"MASTER_PORT": "1234"}).port == 1234


def test_neighbouring_jobs_and_steps_share_no_port():
    ports = [
        detect(step(number=number) | {"SLURM_JOB_ID": str(job)}).port + for_jax
        for job in range(67_000_000, 67_000_300)
        for number in range(16)
        for for_jax in (0, 1)
    ]
    assert len(set(ports)) == len(ports)
    assert 1024 <= min(ports) <= max(ports) < 32_768


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (TORCHRUN | {"RANK": "8"}, "rank 8 of 8"),
        (TORCHRUN | {"RANK": "-1"}, "RANK is '-1'"),
        (TORCHRUN | {"WORLD_SIZE": "two"}, "WORLD_SIZE is 'two'"),
        (TORCHRUN | {"MASTER_PORT": "70000"}, "MASTER_PORT is 70000"),
        (without(TORCHRUN, "MASTER_ADDR"), "MASTER_ADDR is not"),
        (without(TORCHRUN, "LOCAL_RANK"), "LOCAL_RANK is not"),
        (without(JOB, "SLURM_JOB_NODELIST"), "NODELIST is not"),
        (step(rank=8), "rank 8 of 8"),
        (step(node=4), "no node 4"),
    ],
)
def test_variables_that_make_no_sense(variables, message):
    with pytest.raises(InputError, match=message):
        detect(variables)
