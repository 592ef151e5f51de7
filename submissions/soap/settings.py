"""SOAP's hyperparameters, for both frameworks."""

import dataclasses
from typing import Annotated

from algorithmic_efficiency.submissions._shared.settings import AdamSettings, whole_number


@dataclasses.dataclass(frozen=True, kw_only=True)
class SOAPSettings(AdamSettings):
    precondition_frequency: Annotated[int, whole_number(1)] = 10
    # A longer axis is not rotated.
    max_preconditioner_dim: Annotated[int, whole_number(1)] = 10_000

    def refreshes_bases(self, global_step: int) -> bool:
        return global_step > 0 and global_step % self.precondition_frequency == 0


# There is no leaderboard entry. These are the algorithm's usual defaults, with our own warm-up.
SELF_TUNING = SOAPSettings(
    learning_rate=3e-3, one_minus_beta1=0.05, beta2=0.95, weight_decay=0.01, warmup_factor=0.05
)


def get_starting_point(steps: int) -> dict[str, int]:
    """For `algoeff compare`: 30 new sets of bases in a run, for axes that a CPU can afford."""
    return {"precondition_frequency": max(steps // 30, 1), "max_preconditioner_dim": 512}
