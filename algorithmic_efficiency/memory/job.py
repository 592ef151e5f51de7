"""What an estimate is asked, and what it answers. Both pass between processes."""

import dataclasses
from collections.abc import Sequence

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.loading.finding import Source
from algorithmic_efficiency.rules.search_space import Point

GIB = 2**30
# A card's context, its libraries' workspaces and the gaps between arrays get the rest.
_USABLE_SHARE, _RESERVED_BYTES = 0.95, 0.8 * GIB


def usable_bytes(device_bytes: float) -> int:
    """Returns how much of a device's memory a run's arrays may take: 22 of 24 GiB."""
    return round(max(_USABLE_SHARE * device_bytes - _RESERVED_BYTES, device_bytes / 2))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One submission on one workload."""

    # With micro_batches=auto, the fewest that fit are looked for.
    config: RunConfig
    source: Source
    # The hyperparameter points that trials will get, before --hparams. None stands for self-tuning.
    points: Sequence[Point | None]
    devices: int
    # "cuda" or "cpu": whose kernels to assume.
    device_type: str
    limit_bytes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Estimate:
    """The memory of the first device."""

    batch_size: int
    micro_batches: int
    training_bytes: int
    # None if training alone is over the limit.
    evaluation_bytes: int | None
    # The weights, the optimizer state and any gradients: what stays from one step to the next.
    state_bytes: int
    # Why no more micro-batches could be tried, if the submission is the reason.
    obstacle: str | None = None

    @property
    def peak_bytes(self) -> int:
        return max(self.training_bytes, self.evaluation_bytes or 0)

    def describe_excess(self, limit_bytes: int) -> str:
        """Returns what is over the limit, and what could be done about it."""
        usable = f"{limit_bytes / GIB:.3g} GiB are usable"
        if self.state_bytes > limit_bytes:
            return (
                f"The weights, gradients and optimizer state alone take "
                f"{self.state_bytes / GIB:.3g} GiB, and {usable}. It needs a larger device."
            )
        needs = f"{self.peak_bytes / GIB:.3g} GiB with --micro_batches={self.micro_batches}"
        if self.training_bytes <= limit_bytes:
            return f"Evaluation takes {needs}, and {usable}. Lower --eval_batch_size."
        remedy = "Try --precision=bfloat16, a lower --batch_size or a larger device."
        return f"Training takes {needs}, and {usable}. {self.obstacle or remedy}"
