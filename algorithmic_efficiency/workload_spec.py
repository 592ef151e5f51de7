"""The facts about a workload that need no framework. Its folder's `__init__.py` lists them."""

import dataclasses
from typing import Any, Self

from algorithmic_efficiency.rules import Goal
from algorithmic_efficiency.spec import LossType


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkloadSpec:
    name: str
    # The workload's folder, and the name that `get_batch_size` is asked for if it rejects `name`.
    base: str
    summary: str
    # Names the prepared data. Variants share their base's.
    dataset: str
    # True where the data is made in the cache on first use.
    bundled_data: bool = False
    # A frozen dataclass, whose fields --workload_options can replace.
    model: Any
    loss_type: LossType
    dropout_rate: float = 0.0
    train_mean: float | tuple[float, ...] | None = None
    train_stddev: float | tuple[float, ...] | None = None
    # Set where the workload, not the submission, chooses the batch size.
    batch_size: int | None = None
    eval_batch_size: int
    # Bounds a device's share of an evaluation batch, to save memory. No metric depends on it.
    max_eval_shard_size: int | None = None
    num_eval_train_examples: int
    # Whether PyTorch compiles the model when --torch_compile is not spelled out.
    compile_by_default: bool = False
    # Only for a workload that no benchmark version has.
    custom_goal: Goal | None = None
    # Of the Python files of a folder that was named by its path. The registry sets this.
    source_hash: str | None = None

    def variant(self, suffix: str, change: str, **model: Any) -> Self:
        """`change` follows the name in the summary. `model` has the options that differ."""
        return dataclasses.replace(
            self,
            name=f"{self.name}_{suffix}",
            summary=f"{self.name} {change}",
            model=dataclasses.replace(self.model, **model),
        )
