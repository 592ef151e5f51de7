"""The targets and budgets that AlgoPerf has published."""

from collections.abc import Mapping
from typing import NamedTuple

from algorithmic_efficiency.rules.goal import Goal

VERSION_NAMES = ("v0.5", "v0.6", "2026")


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


def goals(version: str) -> dict[str, Goal]:
    """Returns the goal of every workload and variant that an official version has."""
    column = VERSION_NAMES.index(version)
    found = {}
    for name, targets in _TARGETS.items():
        if (budget := _BUDGETS[name][column]) is None:
            continue
        variants = {f"{name}_{suffix}": pair for suffix, pair in targets.variants.items()}
        for member, pair in {name: (targets.validation, targets.test), **variants}.items():
            found[member] = Goal(
                metric=targets.metric,
                validation_target=pair[0],
                test_target=pair[1],
                budget_s=budget[0],
                eval_period_s=budget[1],
                step_hint=budget[2],
            )
    return found


METRICS = frozenset(targets.metric for targets in _TARGETS.values())
