"""Nesterov's hyperparameters, for both frameworks."""

from algorithmic_efficiency.submissions._shared.settings import SGDSettings

# No self-tuning hyperparameters were published. We chose these from the published search space.
SELF_TUNING = SGDSettings(
    learning_rate=0.3,
    one_minus_beta1=0.1,
    weight_decay=2e-6,
    warmup_factor=0.05,
    decay_steps_factor=0.9,
    end_factor=0.01,
)
