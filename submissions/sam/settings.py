"""SAM's hyperparameters, for both frameworks."""

import dataclasses

from algorithmic_efficiency.submissions._shared.settings import AdamSettings, NotNegative


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAMSettings(AdamSettings):
    # How far up the gradient the second one is taken.
    rho: NotNegative


# No self-tuning setting was published. This one is ours, from inside the published search space.
SELF_TUNING = SAMSettings(
    learning_rate=0.002,
    one_minus_beta1=0.1,
    beta2=0.999,
    weight_decay=0.08,
    warmup_factor=0.05,
    rho=0.02,
)
