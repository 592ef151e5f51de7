"""NAdamW's hyperparameters, for both frameworks."""

from algorithmic_efficiency.submissions._shared.settings import AdamSettings

# The official self-tuning baseline, which is point 5 of the search space.
SELF_TUNING = AdamSettings(
    learning_rate=0.0017486387539278373,
    one_minus_beta1=0.06733926164,
    beta2=0.9955159689799007,
    weight_decay=0.08121616522670176,
    warmup_factor=0.02,
    dropout_rate=0.1,
)
