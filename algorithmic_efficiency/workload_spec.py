"""Describes a workload without importing a framework. Its `__init__.py` lists its specs."""

import dataclasses
from typing import Any, Self

from algorithmic_efficiency.rules import Goal
from algorithmic_efficiency.spec import LossType


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkloadSpec:
    """A workload's name, dataset, model options and evaluation settings.

    Args:
        name: The name in logs and reports, and for a bundled workload the value of --workload.
        base: The workload that this one is a variant of, or else `name` again. If the submission's
            `get_batch_size` rejects `name`, it is asked for `base`. It also names a bundled
            workload's folder.
        summary: One line for `algoeff list`.
        dataset: The key of its recipe in prepare.py's `RECIPES`. Variants share a dataset.
        bundled_data: Whether the data is made in the cache on first use.
        model: A frozen dataclass of model options, whose fields --workload_options can replace.
        loss_type: What submissions get as `workload.loss_type`.
        dropout_rate: The rate that applies unless the submission chooses one.
        train_mean: The mean with which the inputs are normalised, as submissions see it.
        train_stddev: The standard deviation that goes with it.
        batch_size: The global training batch size. With None, the submission chooses.
        eval_batch_size: The global evaluation batch size.
        max_eval_shard_size: A limit on one device's part of an evaluation batch, to save memory.
            No metric depends on it.
        num_eval_train_examples: How many training examples the train metrics are computed on.
        compile_by_default: Whether PyTorch compiles the model when --torch_compile is not given.
        compile_loss: Whether PyTorch compiles `loss_fn` too, whenever it compiles the model.
        cudnn_benchmark: Whether PyTorch lets cuDNN time its algorithms, and keep the fastest.
        custom_goal: The metric, target and budget, for a workload that no benchmark version has.
        source_hash: The hash of the code of a user's own workload. The harness sets this.
        defined_at: For a result of `define_workload`, its --workload. The harness sets this.

    Example:
        >>> from algorithmic_efficiency.rules import goal_in_steps
        >>> @dataclasses.dataclass(frozen=True)
        ... class Model:
        ...     width: int = 64
        >>> toy = WorkloadSpec(
        ...     name="toy", base="toy", summary="An MLP", dataset="toy", model=Model(),
        ...     loss_type=LossType.SOFTMAX_CROSS_ENTROPY, batch_size=64, eval_batch_size=500,
        ...     num_eval_train_examples=500,
        ...     custom_goal=goal_in_steps("accuracy", 0.95, steps=2000, eval_period=50),
        ... )
        >>> wide = toy.variant("wide", "with a width of 256", width=256)
        >>> wide.name, wide.summary, wide.model.width
        ('toy_wide', 'toy with a width of 256', 256)
    """

    name: str
    base: str
    summary: str
    dataset: str
    bundled_data: bool = False
    model: Any
    loss_type: LossType
    dropout_rate: float = 0.0
    train_mean: float | tuple[float, ...] | None = None
    train_stddev: float | tuple[float, ...] | None = None
    batch_size: int | None = None
    eval_batch_size: int
    max_eval_shard_size: int | None = None
    num_eval_train_examples: int
    compile_by_default: bool = False
    compile_loss: bool = False
    cudnn_benchmark: bool = True
    custom_goal: Goal | None = None
    source_hash: str | None = None
    defined_at: str | None = None

    def variant(self, suffix: str, change: str, **model: Any) -> Self:
        """Returns a copy with other model options.

        Args:
            suffix: Appended to the name, after an underscore.
            change: Says what differs. The new summary is the old name followed by this.
            **model: The model options to replace.
        """
        return dataclasses.replace(
            self,
            name=f"{self.name}_{suffix}",
            summary=f"{self.name} {change}",
            model=dataclasses.replace(self.model, **model),
        )
