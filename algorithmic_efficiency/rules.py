"""The benchmark versions, their targets and their budgets: one home for runner and scorer."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from algorithmic_efficiency.errors import unknown_name

RULESETS = ("external", "self")
EXTERNAL_TRIALS_PER_STUDY = 5

# A metric's direction follows from the last word of its name, so that a log is enough to tell it.
FALLING = ("loss", "error", "wer", "ppl")
RISING = ("accuracy", "precision", "score", "ssim", "bleu")


def higher_is_better(metric: str) -> bool:
    return metric.rpartition("_")[2] not in FALLING


@dataclasses.dataclass(frozen=True, kw_only=True)
class Goal:
    """What a trial on one workload must reach, and with how much, under external tuning."""

    metric: str
    validation_target: float | None
    test_target: float | None = None
    budget_s: int
    eval_period_s: int
    step_hint: int
    # Where these are set they are the rule, and the seconds above are only a nominal figure for
    # submissions that read them.
    budget_steps: int | None = None
    eval_period_steps: int | None = None

    @property
    def higher_is_better(self) -> bool:
        return higher_is_better(self.metric)

    def hits(self, value: float) -> bool:
        """The scorer's test of a validation value: equal counts, NaN never does."""
        return value == self.validation_target or self.beats(value, self.validation_target)

    def beats(self, value: float, target: float | None) -> bool:
        """The strict test by which a run stops."""
        if target is None:
            return False
        return value > target if self.higher_is_better else value < target


def goal_in_steps(metric: str, target: float | None, *, steps: int, eval_period: int) -> Goal:
    """A goal whose result does not depend on the machine's speed."""
    # Some submissions derive a count from step_hint * eval_period_s / budget_s, so the nominal
    # seconds keep the proportion of the steps.
    return Goal(
        metric=metric,
        validation_target=target,
        budget_s=max(1, round(steps / eval_period)),
        eval_period_s=1,
        step_hint=steps,
        budget_steps=steps,
        eval_period_steps=eval_period,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Version:
    name: str
    # Every workload that has a goal in this version, scored or not.
    goals: Mapping[str, Goal]
    # The workloads that a score averages over.
    scored: tuple[str, ...]
    # Held-out variant -> the scored workload whose time it can cancel.
    held_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    studies: int
    self_tuning_factor: float
    # Whether an evaluation that is due still happens once the budget has run out.
    evaluates_over_budget: bool = False
    # Whether a GPU may multiply float32 matrices in TF32. The V100s of v0.5 and v0.6 could not.
    allows_tf32: bool = False
    # Where a point has no `aux_dropout_rate`. None gives those sites the rate of the others.
    aux_dropout_rate: float | None = None

    def budget_factor(self, ruleset: str) -> float:
        return self.self_tuning_factor if ruleset == "self" else 1


class _Targets(NamedTuple):
    metric: str
    validation: float
    test: float | None
    # Suffix -> validation and test target. A variant has the budget of its base.
    variants: Mapping[str, tuple[float, float]] = {}


_TARGETS = {
    "criteo1tb": _Targets("loss", 0.123735, 0.126041, {
        "test": (0.123735, 0.126041),
        "layernorm": (0.123757, 0.126152),
        "embed_init": (0.129657, 0.131967),
        "resnet": (0.12415, 0.12648),
    }),
    "fastmri": _Targets("ssim", 0.723653, 0.740633, {
        "model_size": (0.723559, 0.740726),
        "tanh": (0.71784, 0.734505),
        "layernorm": (0.723284, 0.739996),
    }),
    "imagenet_resnet": _Targets("accuracy", 0.77431, 0.656, {
        "silu": (0.75445, 0.6323),
        "gelu": (0.76765, 0.6519),
        "large_bn_init": (0.76526, 0.6423),
    }),
    "imagenet_vit": _Targets("accuracy", 0.77309, 0.6519, {
        "glu": (0.75738, 0.6359),
        "post_ln": (0.75312, 0.6286),
        "map": (0.77113, 0.6523),
    }),
    "librispeech_conformer": _Targets("wer", 0.085884, 0.052981, {
        "attention_temperature": (0.109977, 0.068065),
        "layernorm": (0.09731, 0.05996),
        "gelu": (0.094114, 0.056629),
    }),
    "librispeech_deepspeech": _Targets("wer", 0.119936, 0.074143, {
        "tanh": (0.150883, 0.098613),
        "no_resnet": (0.131564, 0.079297),
        "norm_and_spec_aug": (0.14342, 0.090976),
    }),
    "ogbg": _Targets("mean_average_precision", 0.28098, 0.268729, {
        "gelu": (0.27771, 0.262926),
        "silu": (0.282178, 0.272144),
        "model_size": (0.269446, 0.253051),
    }),
    "wmt": _Targets("bleu", 30.8491, 30.7219, {
        "post_ln": (30.0779, 29.8982),
        "attention_temp": (29.3379, 29.4143),
        "glu_tanh": (29.5779, 29.0515),
    }),
    "finewebedu_lm": _Targets("ppl", 22.2995, None),
    "mnist": _Targets("accuracy", 0.97, 0.97),
    "cifar": _Targets("accuracy", 0.85, 0.85),
}  # fmt: skip

# Budget in seconds, evaluation period in seconds and step hint, under v0.5, v0.6 and 2026.
_BUDGETS = {
    "criteo1tb":              ((7703, 120, 10666),   (7703, 120, 10666),   (8915, 356, 10666)),
    "fastmri":                ((8859, 80, 36189),    (4430, 80, 18094),    (2745, 110, 18094)),
    "imagenet_resnet":        ((63008, 510, 186666), (66159, 510, 195999), (49918, 1996, 195999)),
    "imagenet_vit":           ((77520, 420, 186666), (69768, 420, 167999), (64292, 2571, 167999)),
    "librispeech_conformer":  ((61068, 1440, 80000), (58015, 1440, 76000), (43680, 1747, 76000)),
    "librispeech_deepspeech": ((55506, 1440, 48000), (44405, 1440, 38400), (36949, 1447, 38400)),
    "ogbg":                   ((18477, 240, 80000),  (12011, 240, 52000),  (11303, 452, 52000)),
    "wmt":                    ((48151, 840, 133333), (43336, 840, 120000), (16114, 644, 120000)),
    "finewebedu_lm":          (None,                 None,                 (31967, 2571, 72000)),
    "mnist":                  ((60, 10, 7813),) * 3,
    "cifar":                  ((3600, 600, 4883),) * 3,
}  # fmt: skip


# A targets file, as `algoeff calibrate` writes and adds to them.
_MINI_TARGETS = json.loads(Path(__file__).with_name("mini_targets.json").read_bytes())
_MINI_GOALS = {
    name: goal_in_steps(
        goal["metric"],
        goal["validation_target"],
        steps=goal["budget_steps"],
        eval_period=goal["eval_period_steps"],
    )
    for name, goal in _MINI_TARGETS["workloads"].items()
}


def _goals(column: int) -> dict[str, Goal]:
    goals = {}
    for name, targets in _TARGETS.items():
        if (budget := _BUDGETS[name][column]) is None:
            continue
        variants = {f"{name}_{suffix}": pair for suffix, pair in targets.variants.items()}
        for member, pair in {name: (targets.validation, targets.test), **variants}.items():
            goals[member] = Goal(
                metric=targets.metric,
                validation_target=pair[0],
                test_target=pair[1],
                budget_s=budget[0],
                eval_period_s=budget[1],
                step_hint=budget[2],
            )
    return goals


_EIGHT = tuple(name for name in _TARGETS if name not in ("finewebedu_lm", "mnist", "cifar"))

VERSIONS = {
    version.name: version
    for version in (
        Version(
            name="v0.5",
            goals=_goals(0),
            scored=_EIGHT,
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
        Version(name="v0.6", goals=_goals(1), scored=_EIGHT, studies=3, self_tuning_factor=1.5),
        Version(
            name="2026",
            goals=_goals(2),
            scored=(*_EIGHT, "finewebedu_lm"),
            allows_tf32=True,
            studies=3,
            self_tuning_factor=1.5,
        ),
        Version(
            name="mini",
            goals=_MINI_GOALS,
            # As with their parents, mnist_mini is for development and is not scored.
            scored=tuple(name for name in _MINI_GOALS if name != "mnist_mini"),
            allows_tf32=True,
            studies=3,
            self_tuning_factor=1.5,
        ),
    )
}


def version(name: str) -> Version:
    if name not in VERSIONS:
        raise unknown_name("benchmark version", name, VERSIONS)
    return VERSIONS[name]


def default_version(workload: str) -> Version:
    """v0.6 where it has the workload, or the version that does. Custom ones follow `mini`."""
    for name in ("v0.6", "2026"):
        if workload in VERSIONS[name].goals:
            return VERSIONS[name]
    return VERSIONS["mini"]
