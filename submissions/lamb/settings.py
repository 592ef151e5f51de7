"""LAMB's hyperparameters, for both frameworks."""

from algorithmic_efficiency.submissions._shared.settings import AdamSettings

# No self-tuning hyperparameters were published. We chose these from the published search space.
SELF_TUNING = AdamSettings(
    learning_rate=0.008, one_minus_beta1=0.1, beta2=0.999, weight_decay=0.03, warmup_factor=0.05
)
