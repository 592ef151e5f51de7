"""Which trials a study has, with which points and seeds, and on which cores."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.study import StudyConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.launch import slots
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.rules.search_space import SearchSpace
from algorithmic_efficiency.study.plan import make_plan, shared_options
from tests.study.support import study

RANGES = SearchSpace.read(registry.algorithms()["nesterov"] / "tuning_search_space.json")


def make(submissions=("nesterov",), workloads=("mnist_mini",), studies=None, **flags):
    config = StudyConfig(
        submissions=submissions, workloads=workloads, experiment_dir="x", framework="jax", **flags
    )
    return make_plan(shared_options(config), submissions, workloads, studies)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(count=st.integers(1, 6), block=st.integers(1, 5), seed=st.integers(-9, 9))
def test_studies_share_out_the_official_points_and_more_studies_change_none(count, block, seed):
    by_study = RANGES.points_by_study(count, 2 * block, block, seed)
    official = RANGES.first_points(2 * count * block)
    for studies in (block, 2 * block):
        used = [official.index(point) for points in by_study[:studies] for point in points]
        assert sorted(used) == list(range(count * studies))
    assert RANGES.points_by_study(count, 1, block, seed) == by_study[:1]


def test_the_seed_shuffles_the_points_and_every_study_runs_all_of_a_short_list():
    assert RANGES.points_by_study(5, 3, 3, seed=0) != RANGES.points_by_study(5, 3, 3, seed=1)
    points = [{"rate": number} for number in range(5)]
    assert SearchSpace(points, "list").points_by_study(5, 3, 3, 0) == [points] * 3
    samples = SearchSpace(points, "list").points_by_study(3, 4, 3, 0)
    assert all(len({point["rate"] for point in sample}) == 3 for sample in samples)
    assert len(set(map(str, samples))) > 1


def test_a_trial_keeps_its_seed_whatever_else_is_in_the_study():
    trials = make(("nadamw", "nesterov"), ("ogbg_mini", "mnist_mini")).trials
    assert make(studies=1).trials.items() <= trials.items()
    assert len(trials) == 2 * 2 * 3 * 5
    assert len({task.config.rng_seed for task in trials.values()}) == 2 * 3


@pytest.mark.parametrize(
    ("suite", "version", "workloads", "studies"),
    [
        ("mini", None, 9, 3),
        ("qualification", None, 3, 1),
        ("full", None, 8, 3),
        ("full", "v0.5", 14, 5),
        ("full", "2026", 9, 3),
    ],
)
def test_suites_follow_the_rules(suite, version, workloads, studies):
    made = make(workloads=[suite], benchmark_version=version)
    assert (len(made.workloads), made.num_studies) == (workloads, studies)
    assert made.workloads.keys() <= rules.VERSIONS[made.shared.benchmark_version].goals.keys()


def test_a_dry_run_prints_the_cost_names_all_missing_data_and_writes_nothing(tmp_path):
    done = study(
        tmp_path,
        "--dry_run",
        workloads="qualification",
        tuning_ruleset="external",
        validation_target=None,
        data_dir=tmp_path / "none",
        status=2,
    )
    assert f"Worst case: {5 * (7703 + 12011 + 43336) / 3600:.1f} h" in done.stdout
    assert all(
        f"no prepared data for {name}" in done.stderr for name in ("criteo1tb", "ogbg", "wmt")
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"workloads": "minis"}, "Did you mean 'mini'?"),
        ({"workloads": "ogbg,ogbg_mini"}, "mixes minis and full-size"),
        ({"workloads": "ogbg_custom", "validation_target": None}, "algoeff calibrate"),
        ({"workloads": ","}, "Missing --workloads"),
        ({"submissions": "nadam"}, "Did you mean 'nadamw'?"),
        ({"submissions": "nadamw,NAdamW=adamw"}, "Two submissions are called"),
        ({"submissions": "scores=adamw"}, "cannot name a submission's folder"),
        ({"submissions": "../up=adamw"}, "cannot name a submission's folder"),
        (
            {"submissions": "examples/schedulefree_adamw.py", "tuning_ruleset": None},
            "no search space",
        ),
        ({"parallel": 10_000}, "slow each other"),
        ({"slurm_options": "partition=gpu"}, "is for --slurm"),
        ({"slurm": True, "slurm_options": "array=1-3"}, "none of: array"),
        ({"slurm": True, "slurm_options": "nodes=2"}, "does not divide --ranks=1"),
        ({"num_studies": 1000, "num_tuning_trials": 999, "tuning_ruleset": None}, "over the limit"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, settings, words):
    assert words in study(tmp_path, status=2, **settings).stderr
    assert not list(tmp_path.iterdir())


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    """Of a machine with four GPUs, and 16 cores of two threads each."""
    for cpu in range(32):
        folder = tmp_path / f"devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{cpu % 16},{cpu % 16 + 16}\n")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    return tmp_path


@pytest.mark.parametrize(
    ("device", "ranks", "cores_each", "count", "cpus", "gpus"),
    [
        ("cpu", 1, None, 16, 2, 0),
        ("cpu", 2, 5, 3, 10, 0),
        ("auto", 1, None, 4, 8, 1),
        ("cuda", 3, None, 1, 24, 3),
    ],
)
def test_slots_share_nothing(sysfs, device, ranks, cores_each, count, cpus, gpus):
    made = slots.divide(device, ranks, cores_each, None, slots.usable_cores(range(32), sysfs))
    assert len(made) == count
    assert len({cpu for slot in made for core in slot.cores for cpu in core}) == count * cpus
    assert len({gpu for slot in made for gpu in slot.gpus}) == count * gpus
    assert all(second == first + 16 for slot in made for first, second in slot.cores)


def test_a_containers_quota_and_the_gpus_bound_the_slots(sysfs):
    (sysfs / "fs/cgroup").mkdir(parents=True)
    (sysfs / "fs/cgroup/cpu.max").write_text("250000 100000")
    assert len(slots.divide("cpu", 1, None, None, slots.usable_cores(range(32), sysfs))) == 2
    with pytest.raises(InputError, match="needs 8 GPU"):
        slots.divide("auto", 8, None, None)
