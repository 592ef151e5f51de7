"""Muon's hyperparameters, for both frameworks."""

import dataclasses

from algorithmic_efficiency.submissions._shared.settings import (
    AdamSettings,
    Beta,
    NotNegative,
    Switch,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MuonSettings(AdamSettings):
    """The inherited fields are for NAdamW, which updates the vectors and the embeddings."""

    muon_lr_multiplier: NotNegative
    muon_beta: Beta
    muon_nesterov: Switch
    muon_weight_decay: NotNegative


# The leaderboard's self-tuning JAX entry.
SELF_TUNING = MuonSettings(
    learning_rate=0.0001357495179,
    one_minus_beta1=0.03413256,
    beta2=0.8629173173,
    weight_decay=0.01275028385,
    warmup_factor=0.0,
    muon_lr_multiplier=28.61130298,
    muon_beta=0.9560745273,
    muon_nesterov=False,
    muon_weight_decay=0.02397563985,
    dropout_rate=0.0,
)
