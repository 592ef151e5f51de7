"""Muon's hyperparameters, for both frameworks."""

import dataclasses
from typing import Annotated, Any

from algorithmic_efficiency.submissions._shared.settings import (
    NOT_NEGATIVE,
    AdamSettings,
    Beta,
    NotNegative,
    Switch,
    optional,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MuonSettings(AdamSettings):
    """The inherited fields are for NAdamW, which updates the vectors and the embeddings."""

    muon_lr_multiplier: NotNegative
    muon_beta: Beta
    muon_nesterov: Switch
    # None shrinks the matrices by the same factor as `weight_decay` does the other parameters.
    muon_weight_decay: Annotated[float | None, optional(NOT_NEGATIVE)]
    # If false, NAdamW updates the output layer too.
    muon_on_output_layer: Switch = True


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


def get_starting_point(steps: int) -> dict[str, Any]:
    """For `algoeff compare`: the standard recipe, with one rate and one decay for both parts."""
    return {
        "learning_rate": 0.004,
        "one_minus_beta1": 0.1,
        "beta2": 0.95,
        "weight_decay": 0.1,
        "muon_beta": 0.95,
        "muon_nesterov": True,
        "muon_on_output_layer": False,
        "muon_lr_multiplier": 2.0,
        "muon_weight_decay": None,
    }


def get_values_to_tune(steps: int) -> dict[str, list[float]]:
    return {"muon_beta": [0.9, 0.8], "muon_lr_multiplier": [1.0, 4.0]}
