"""Adafactor's hyperparameters, for both frameworks."""

from algorithmic_efficiency.submissions._shared.settings import MomentumSettings

# No self-tuning hyperparameters were published. We chose these from the published search space.
SELF_TUNING = MomentumSettings(
    learning_rate=0.002, one_minus_beta1=0.1, weight_decay=0.03, warmup_factor=0.05
)
