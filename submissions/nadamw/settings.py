"""NAdamW's hyperparameters, for both frameworks."""

import dataclasses

from algorithmic_efficiency.submissions._shared.settings import (
    Beta,
    Fraction,
    NotNegative,
    OneMinusBeta,
    Positive,
    Settings,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NAdamWSettings(Settings):
    learning_rate: NotNegative
    one_minus_beta1: OneMinusBeta
    beta2: Beta
    weight_decay: NotNegative
    warmup_factor: Fraction
    epsilon: Positive = 1e-8


# The official self-tuning baseline, which is point 5 of the search space.
SELF_TUNING = NAdamWSettings(
    learning_rate=0.0017486387539278373,
    one_minus_beta1=0.06733926164,
    beta2=0.9955159689799007,
    weight_decay=0.08121616522670176,
    warmup_factor=0.02,
    dropout_rate=0.1,
)
