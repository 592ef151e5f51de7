"""The benchmark versions: each one's goals, and its rules for tuning, evaluating and scoring."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

from algorithmic_efficiency.errors import unknown_name
from algorithmic_efficiency.rules import official_goals
from algorithmic_efficiency.rules.goal import Budget, Goal
from algorithmic_efficiency.rules.suites import SUITE_FOR_CUSTOM_WORKLOADS, SUITES, Suite

RULESETS = ("external", "self")
EXTERNAL_TRIALS_PER_STUDY = 5
DEFAULT_VERSION = "v0.6"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Version:
    """The rules that `--benchmark_version` selects."""

    name: str
    # Called on first use, so that `--help` reads no file.
    load_goals: Callable[[], Mapping[str, Goal]]
    # The workloads that a score averages over.
    scored: tuple[str, ...]
    # Held-out variant -> the scored workload whose time it can cancel.
    held_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    studies: int
    # Self-tuning has this multiple of external tuning's budget.
    self_tuning_factor: float
    # Whether an evaluation that is due still happens once the budget has run out.
    evaluates_over_budget: bool = False
    # The number and the model of the GPUs for which the budgets were set.
    hardware: tuple[int, str] = (8, "V100")
    # Whether the version turns TF32 on. The others leave the frameworks' defaults.
    allows_tf32: bool = False
    # Full-size workloads that PyTorch compiles by default, besides those of every version.
    also_compiled: tuple[str, ...] = ()
    # Used where the hyperparameters have no `aux_dropout_rate`. None means `dropout_rate`.
    aux_dropout_rate: float | None = None

    @functools.cached_property
    def goals(self) -> Mapping[str, Goal]:
        """The goal of every workload in this version, scored or not."""
        return self.load_goals()

    @property
    def is_official(self) -> bool:
        """False for the rules of one of our own suites."""
        return self.name in official_goals.VERSION_NAMES

    def precision(self, framework: str) -> str | None:
        """Returns the --precision that is official, or None for PyTorch's default.

        That default has TF32 in convolutions and not in matrix products. JAX's has it in both.
        """
        return "tf32" if self.allows_tf32 or framework == "jax" else None

    def budget_factor(self, ruleset: str) -> float:
        return self.self_tuning_factor if ruleset == "self" else 1

    def budget(self, goal: Goal, ruleset: str) -> Budget:
        """Returns what one trial may spend on `goal` under `ruleset`."""
        return goal.budget.scaled(self.budget_factor(ruleset))


_FIRST_EIGHT = (
    *("criteo1tb", "fastmri", "imagenet_resnet", "imagenet_vit"),
    *("librispeech_conformer", "librispeech_deepspeech", "ogbg", "wmt"),
)

_OFFICIAL = (
    Version(
        name="v0.5",
        load_goals=functools.partial(official_goals.goals, "v0.5"),
        scored=_FIRST_EIGHT,
        held_out={
            "criteo1tb_embed_init": "criteo1tb",
            "fastmri_tanh": "fastmri",
            "imagenet_resnet_large_bn_init": "imagenet_resnet",
            "librispeech_conformer_layernorm": "librispeech_conformer",
            "ogbg_model_size": "ogbg",
            "wmt_glu_tanh": "wmt",
        },
        studies=5,
        self_tuning_factor=3,
        evaluates_over_budget=True,
        aux_dropout_rate=0.1,
    ),
    Version(
        name="v0.6",
        load_goals=functools.partial(official_goals.goals, "v0.6"),
        scored=_FIRST_EIGHT,
        studies=3,
        self_tuning_factor=1.5,
    ),
    Version(
        name="2026",
        load_goals=functools.partial(official_goals.goals, "2026"),
        scored=(*_FIRST_EIGHT, "finewebedu_lm"),
        studies=3,
        self_tuning_factor=1.5,
        hardware=(4, "A100"),
        allows_tf32=True,
        also_compiled=("imagenet_vit",),
    ),
)


def _suite_goals(suite: Suite) -> dict[str, Goal]:
    from algorithmic_efficiency.rules import targets_file

    assert suite.targets_file is not None
    return targets_file.read_goals(suite.targets_file)


def _rules_of_suite(suite: Suite) -> Version:
    """Returns the official version that the suite follows, with the suite's workloads and goals."""
    (followed,) = (version for version in _OFFICIAL if version.name == suite.follows)
    return dataclasses.replace(
        followed,
        name=suite.name,
        load_goals=functools.partial(_suite_goals, suite),
        scored=suite.workloads or (),
        held_out={},
    )


VERSIONS = {
    version.name: version
    for version in (*_OFFICIAL, *(_rules_of_suite(s) for s in SUITES.values() if s.targets_file))
}


def version(name: str) -> Version:
    """Returns the version called `name`, and raises InputError if there is none."""
    if name not in VERSIONS:
        raise unknown_name("benchmark version", name, VERSIONS)
    return VERSIONS[name]


def versions_with(workloads: Iterable[str]) -> list[Version]:
    """Returns the versions that have a goal for all these workloads, the preferred one first."""
    wanted = set(workloads)
    fitting = [version for version in VERSIONS.values() if wanted <= version.goals.keys()]
    return sorted(fitting, key=lambda version: version.name != DEFAULT_VERSION)


def default_version(workload: str) -> Version:
    """Returns the version that a run on `workload` follows if `--benchmark_version` is not set."""
    return next(iter(versions_with([workload])), VERSIONS[SUITE_FOR_CUSTOM_WORKLOADS])


def default_goal(workload: str) -> Goal | None:
    """Returns the workload's goal in its default version, or None if no version has one."""
    return default_version(workload).goals.get(workload)
