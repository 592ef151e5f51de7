"""SAM's hyperparameters, for both frameworks."""

import dataclasses

from algorithmic_efficiency.submissions._shared.settings import AdamSettings, NotNegative


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAMSettings(AdamSettings):
    # The norm of the perturbation, along the first gradient, at which the second is computed.
    rho: NotNegative


# No self-tuning hyperparameters were published. We chose these from the published search space.
SELF_TUNING = SAMSettings(
    learning_rate=0.002,
    one_minus_beta1=0.1,
    beta2=0.999,
    weight_decay=0.08,
    warmup_factor=0.05,
    rho=0.02,
)
