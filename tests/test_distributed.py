"""Several ranks, nodes and devices: the same results, one reporter, and a common end."""

import json
import re
import signal
import types

import pytest

from tests.harness import (
    FRAMEWORKS,
    Ranks,
    Records,
    free_port,
    minis_and_frameworks,
    run,
    run_arguments,
    run_ranks,
    timed_goal,
    torchrun,
    write_submission,
)
from tests.support import ROOT, python

slow = pytest.mark.slow

# ogbg packs each device's shard by itself, so one process needs telling to pack as several do.
PACK_AS = """
from algorithmic_efficiency.data.streams import InputQueue, Sharding

def in_shards(*arguments, original=InputQueue.__init__, **options):
    original(*arguments, **options | dict(sharding=Sharding({0}, range({0}))))
InputQueue.__init__ = in_shards
"""

# mnist's inputs reach 827, and its training is chaotic: on one device, merely reversing each batch
# changes the loss in its third digit within 12 steps. Smaller inputs make runs comparable.
SMALL_PIXELS = """
from algorithmic_efficiency.loading import registry
data = registry.workload_module(registry.workload("mnist"), "data")
data.MEAN, data.STDDEV = 255 * data.MEAN, 255 * data.STDDEV
"""


@pytest.mark.parametrize(
    ("framework", "workload", "algorithm", "processes", "devices_each"),
    [
        ("pytorch", "ogbg_mini", "shampoo", 3, 1),
        ("jax", "mnist_mini", "schedule_free", 2, 1),
        pytest.param("jax", "ogbg_mini", "schedule_free", 2, 1, marks=slow),
        pytest.param("jax", "ogbg_mini", "nadamw", 1, 3, marks=slow),
        ("jax", "mnist_mini", "nadamw", 1, 3),
        pytest.param("pytorch", "mnist_mini", "nadamw", 2, 1, marks=slow),
        pytest.param("pytorch", "ogbg_mini", "schedule_free", 2, 1, marks=slow),
        pytest.param("jax", "ogbg_mini", "shampoo", 2, 2, marks=slow),
    ],
)
def test_training_and_metrics_equal_those_of_one_device(
    tmp_path, framework, workload, algorithm, processes, devices_each
):
    point = {"learning_rate": 0.003, "warmup_factor": 0.001, "dropout_rate": 0.0}
    if algorithm == "shampoo":
        # Blocks this small have factors of full rank, whose roots do not amplify rounding.
        point |= {"precondition_frequency": 10, "max_preconditioner_dim": 64, "epsilon": 1e-4}
    (tmp_path / "space.json").write_text(json.dumps([point]))
    settings = {
        "framework": framework,
        "workload": workload,
        "submission_path": algorithm,
        "tuning_ruleset": "external",
        "tuning_search_space": tmp_path / "space.json",
        "batch_size": 48,
        # No split is a multiple of it, and the last batch leaves some devices without examples.
        "eval_batch_size": 492,
        "max_global_steps": 12,
    }
    devices = processes * devices_each
    on_all, on_one = (
        (SMALL_PIXELS, "") if workload == "mnist_mini" else ("", PACK_AS.format(devices))
    )
    run(tmp_path, experiment_name="one", before=on_all + on_one, **settings)
    run_ranks(
        processes,
        tmp_path,
        before=on_all,
        env={"JAX_NUM_CPU_DEVICES": str(devices_each)},
        **settings,
    )

    one, many = Records(tmp_path, name="one"), Records(tmp_path)
    facts = many.json("meta_data_0.json")
    assert (facts["world_size"], facts["device_count"]) == (processes, devices)
    for row, expected in zip(many.untimed_rows(), one.untimed_rows(), strict=True):
        # Rounding can swap two near-equal scores, which moves a ranking more than a loss.
        assert row == pytest.approx(expected, rel=5e-3)
        losses = {name: value for name, value in expected.items() if "loss" in name}
        assert {name: row[name] for name in losses} == pytest.approx(losses, rel=1e-4)
    first, last = many.column("validation/loss")
    assert last < 0.95 * first


# Of all batches, only ogbg's hold indices that JAX reads across processes.
@pytest.mark.parametrize(
    ("name", "framework"), minis_and_frameworks(lambda *pair: pair == ("ogbg_mini", "jax"))
)
def test_every_mini_evaluates_alike_on_two_ranks(tmp_path, name, framework):
    # Weights that start at zero would hide the layers before them.
    step = {
        "pytorch": "for leaf in params.parameters(): leaf.data[leaf == 0] = 0.1",
        "jax": "import jax; params = jax.tree.map(lambda x: x + 0.1 * (x == 0), params)",
    }[framework]
    settings = {"workload": name, "framework": framework, "eval_splits": "validation"}
    settings |= {"submission_path": write_submission(tmp_path, step), "max_global_steps": 1}
    run(tmp_path, experiment_name="one", **settings)
    run_ranks(2, tmp_path, **settings)
    (one,), (two,) = (Records(tmp_path, name=n).rows() for n in ("one", "test"))
    for column in (column for column in one if column.startswith("validation/")):
        assert two[column] == pytest.approx(one[column], rel=1e-5 if "loss" in column else 5e-3)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_ranks_share_the_clock_and_the_results_and_read_only_their_own_data(tmp_path, framework):
    step = """
    time.sleep(0.05 * RANK)
    seen = {"step": global_step, "results": eval_results, "examples": EXAMPLES}
    with open(f"{os.environ['SEEN']}{RANK}", "w") as file:
        json.dump(seen, file)
    workload.metrics_logger.append_scalar_metrics({"rank": RANK}, global_step)
    """
    extra = """
    RANK, EXAMPLES = int(os.environ["RANK"]), []

    def init_optimizer_state(workload, *_):
        def assemble(split, indices, size, assemble=workload.pipeline.assemble):
            EXAMPLES.extend(indices.tolist() * (size == 32))
            return assemble(split, indices, size)
        workload.pipeline.assemble = assemble
    """
    outputs = run_ranks(
        2,
        tmp_path,
        "--log_all_ranks",
        before=timed_goal(budget_s=1, eval_period_s=0.4),
        submission_path=write_submission(tmp_path, step, extra=extra),
        framework=framework,
        env={"SEEN": str(tmp_path / "seen")},
    )
    fast, slowed = (json.loads((tmp_path / f"seen{rank}").read_text()) for rank in (0, 1))
    assert fast["step"] == slowed["step"] and fast["results"] == slowed["results"]
    assert len(fast["results"]) >= 2
    # Those that come after these were made ahead.
    drawn = 32 * (fast["step"] + 1)
    assert len({*fast["examples"][:drawn], *slowed["examples"][:drawn]}) == 2 * drawn
    records = Records(tmp_path)
    # The slower rank's time is the trial's.
    assert all(row["score"] >= 0.05 * row["global_step"] for row in records.rows())
    assert records.summary["end_reason"] == "budget"
    for rank in (0, 1):
        assert records.column("rank", f"measurements_rank_{rank}.csv") == [rank] * (
            fast["step"] + 1
        )
    assert set(records.column("rank", "measurements.csv")) == {0}
    assert "Score" in outputs[0] and "trial" not in outputs[1]


def test_torchrun_on_two_nodes(tmp_path):
    path = write_submission(
        tmp_path, "assert (workload.metrics_logger is None) == (os.environ['RANK'] == '1')"
    )
    launcher = [*torchrun(1, free_port()), "--nnodes=2"]
    arguments = run_arguments(tmp_path, submission_path=path, max_global_steps=3)
    with (
        Ranks([[*launcher, "--node_rank=0", *arguments]]) as first,
        Ranks([[*launcher, "--node_rank=1", *arguments]]) as second,
    ):
        assert first.wait() + second.wait() == [0, 0], first.outputs + second.outputs
    records = Records(tmp_path)
    assert records.json("meta_data_0.json")["world_size"] == 2
    assert len(list(records.folder.glob("*.csv"))) == 2
    assert len(list(records.folder.glob("events.*"))) == 1


@slow
@pytest.mark.parametrize("algorithm", ["schedule_free", "shampoo"])
def test_two_ranks_reach_the_target(tmp_path, algorithm):
    arguments = run_arguments(tmp_path, submission_path=algorithm, workload="ogbg_mini")
    python(*torchrun(2), *arguments, timeout=900)
    assert Records(tmp_path).summary["status"] == "reached"


PIPELINE = ROOT / "examples" / "pipeline_stages.py"


@pytest.mark.parametrize(("ranks", "reporter"), [(2, 1), pytest.param(4, 2, marks=slow)])
def test_a_pipeline_reaches_the_target_and_its_last_stage_reports(tmp_path, ranks, reporter):
    outputs = run_ranks(ranks, tmp_path, submission_path=PIPELINE)
    assert ["Score" in output for output in outputs] == [rank == reporter for rank in range(ranks)]
    records = Records(tmp_path)
    assert records.summary["status"] == "reached"
    losses = records.column("loss", "measurements.csv")
    assert losses[-1] < losses[0] / 2


def test_a_pipeline_that_does_not_share_its_weights_is_not_scored(tmp_path):
    path = tmp_path / "unshared.py"
    path.write_text(PIPELINE.read_text() + "del prepare_for_eval\n")
    outputs = run_ranks(2, tmp_path, submission_path=path, status=1)
    assert all("The ranks hold different weights" in output for output in outputs)


def test_stages_must_divide_the_ranks(tmp_path):
    assert "--nproc_per_node=2" in run(tmp_path, submission_path=PIPELINE, status=2).stderr


@pytest.mark.parametrize(
    ("axes", "expected"), [(("pipeline", "data"), 3), (("data", "pipeline"), 2)]
)
def test_the_reporter_is_found_whatever_the_order_of_the_axes(axes, expected):
    import torch

    from algorithmic_efficiency.backends.pytorch import mesh

    layout = types.SimpleNamespace(mesh=torch.arange(6).reshape(2, 3), mesh_dim_names=axes)
    assert mesh.first_rank_of_last_stage(layout) == expected


@pytest.mark.parametrize(
    ("framework", "fault", "culprit"),
    [
        ("pytorch", "raises", 1),
        ("pytorch", "dies", 1),
        ("jax", "dies", 0),
        pytest.param("pytorch", "dies", 0, marks=slow),
        pytest.param("jax", "raises", 0, marks=slow),
        pytest.param("jax", "raises", 1, marks=slow),
        pytest.param("jax", "dies", 1, marks=slow),
    ],
)
def test_one_failure_ends_all_ranks_and_is_the_one_shown(tmp_path, framework, fault, culprit):
    action = "raise KeyError('the cause')" if fault == "raises" else "os.kill(os.getpid(), 9)"
    step = f"if global_step == 5 and os.environ['RANK'] == '{culprit}': {action}"
    path = write_submission(tmp_path, step)
    with Ranks([run_arguments(tmp_path, submission_path=path, framework=framework)] * 2) as ranks:
        ranks.processes[culprit].wait(300)
        statuses, outputs = ranks.wait(timeout=60), ranks.outputs
    assert statuses[1 - culprit] != 0
    assert statuses[culprit] == (1 if fault == "raises" else -signal.SIGKILL)
    cause = "KeyError: 'the cause'" if fault == "raises" else "It was killed"
    assert f"Rank {culprit} failed first. {cause}" in outputs[1 - culprit]
    assert ["Traceback" in output for output in outputs] == [
        fault == "raises" and rank == culprit for rank in (0, 1)
    ]
    if (fault, culprit) != ("dies", 0):
        summary = Records(tmp_path).summary
        assert summary["status"] == "failed" and cause in summary["error"]


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=slow)])
def test_a_rank_without_data_ends_all_ranks(tmp_path, framework):
    python("-m", "algorithmic_efficiency", "data", "prepare", "--workload=mnist_mini",
           f"--data_dir={tmp_path}/data")  # fmt: skip
    (tmp_path / "damaged" / "algoeff" / "mnist_mini").mkdir(parents=True)
    commands = [
        run_arguments(tmp_path, framework=framework, data_dir=tmp_path / name)
        for name in ("data", "damaged")
    ]
    with Ranks(commands) as ranks:
        ranks.processes[1].wait(300)
        assert ranks.wait(timeout=60) == [2, 2], ranks.outputs
        assert all("damaged" in output and "Traceback" not in output for output in ranks.outputs)
    assert not (tmp_path / "test").exists()


MEASURE = """
import psutil, sys
from tests import hooks

def measure():
    process = psutil.Process()
    print("used", process.num_threads(), process.num_fds(), process.memory_info().rss >> 20)
    assert ("jax" in sys.modules) != ("torch" in sys.modules)
hooks.after("{}", measure)
"""


def usage(output):
    """Threads, open files and MiB, each as a series."""
    rows = re.findall(r"used (\d+) (\d+) (\d+)", output)
    return [list(map(int, column)) for column in zip(*rows, strict=True)]


@slow
def test_200_evaluations_on_two_ranks_leak_nothing(tmp_path):
    before = MEASURE.format("evaluation")
    settings = {"workload": "ogbg_mini", "eval_period_steps": 1, "max_global_steps": 200}
    flags = ("--nosave_intermediate_checkpoints", "--pytorch_eval_num_workers=1")
    for output in run_ranks(2, tmp_path, *flags, before=before, **settings):
        threads, files, mebibytes = usage(output)
        assert len(threads) == 200
        assert min(threads[150:]) <= max(threads[10:50]) and max(files[150:]) <= max(files[10:50])
        assert min(mebibytes[150:]) <= max(mebibytes[10:50]) + 10


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_memory_stays_level_over_five_trials(tmp_path, framework):
    done = run(
        tmp_path,
        "--nosave_checkpoints",
        before=MEASURE.format("trial"),
        framework=framework,
        tuning_ruleset="external",
        num_tuning_trials=5,
        max_global_steps=3,
        # 61 MiB of weights, so that one trial's leftovers would stand out.
        workload_options="width=20000",
        # Freed blocks go back to the system, so that what is measured is what is held.
        env={"MALLOC_MMAP_THRESHOLD_": "1000000"},
    )
    threads, files, mebibytes = usage(done.stdout)
    assert len(mebibytes) == 5 and len(set(files[1:])) == 1
    assert threads[-1] <= threads[1] + 2 and mebibytes[-1] <= mebibytes[1] + 50
