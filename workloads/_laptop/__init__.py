"""What the four workloads of the suite `laptop` share.

Each one's network is written once, in its `network.py`, and its initial weights are drawn in NumPy.
So a seed gives both frameworks the same run, up to rounding.
"""

import dataclasses

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import Goal, goal_in_steps

_EVALUATIONS = 4


def goal(steps: int) -> Goal:
    """Returns the goal of a run of the standard length: the validation loss, with no target."""
    return goal_in_steps("loss", None, steps=steps, eval_period=steps // _EVALUATIONS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    width: int
    heads: int = 2
    layers: int = 2

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(
                f"width={self.width} must be a multiple of heads={self.heads}. Change either."
            )
