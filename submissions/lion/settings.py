"""Lion's hyperparameters, for both frameworks."""

import dataclasses

from algorithmic_efficiency.submissions._shared.settings import Beta, MomentumSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class LionSettings(MomentumSettings):
    # The decay of the momentum. beta1 only mixes the momentum with the gradient for the update.
    beta2: Beta


# The leaderboard's self-tuning entry.
SELF_TUNING = LionSettings(
    learning_rate=2e-4, one_minus_beta1=0.05, beta2=0.98, weight_decay=0.5, warmup_factor=0.02
)
