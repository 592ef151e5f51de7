"""The base classes of PyTorch workloads."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import parameters
from algorithmic_efficiency.backends.pytorch import mesh
from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.data.pipeline import Batch


class PyTorchWorkload(BaseWorkload):
    """The base class of a workload's PyTorch half.

    A subclass defines `build_model`, `loss_fn` and `output_layer`. The harness creates it, and adds
    seeding, DistributedDataParallel, torch.compile and evaluation.

    Args:
        pipeline: The workload's batches and metrics. Its `spec.model` becomes `self.model_config`.
        goal: The workload's target and budget.
        backend: The run's device and ranks.

    Example:
        >>> class Regression(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.head = nn.Linear(3, 1)
        ...     def forward(self, inputs, dropout_rate):
        ...         return self.head(inputs).squeeze(-1)
        >>> class Workload(PyTorchWorkload):
        ...     output_layer = "head"
        ...     def build_model(self):
        ...         return Regression()
        ...     def loss_fn(self, label_batch, logits_batch, mask_batch=None, label_smoothing=0.0):
        ...         return masked_loss((logits_batch - label_batch) ** 2, mask_batch)
        >>> Workload.__abstractmethods__  # Nothing else is left to define.
        frozenset()
    """

    backend: PyTorchBackend
    # The name of the last layer.
    output_layer: str
    # Whether an evaluation first replaces each rank's weights and buffers by the ranks' mean.
    averages_ranks_for_evaluation = False
    # DistributedDataParallel must be told, or it waits for their gradients.
    _has_unused_parameters = False
    is_compiled = False
    _compiled_loss_fn: Callable[..., Any] | None = None

    @property
    def device_mesh(self) -> Any:
        """The mesh with axes "pipeline" and "data", or None if the submission has no stages."""
        return self.backend.device_mesh

    @abc.abstractmethod
    def build_model(self) -> nn.Module:
        """Returns a module that is called with a batch's `inputs` and the dropout rate."""

    def parameter_type(self, name: str) -> spec.ParameterType:
        return parameters.pytorch_type(name)

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        if self.backend.device_type == "cuda" and not self.pipeline.spec.cudnn_benchmark:
            torch.backends.cudnn.benchmark = False
        torch.manual_seed(int(rng[0]))
        # Made on the CPU, so that a seed gives the same weights on every device.
        model: Any = self.build_model().to(self.backend.device)
        self._has_batch_norm = bool(_batch_norms(model))
        named = dict(model.named_parameters())
        self._shapes_and_types = (
            {name: spec.ShapeTuple(parameter.shape) for name, parameter in named.items()},
            {name: self.parameter_type(name) for name in named},
        )
        if self.device_mesh is not None:
            # The submission splits the model into stages, and reduces its gradients itself.
            self.is_compiled = False
            return model, None
        self.is_compiled = self.backend.compiles(self.pipeline.spec)
        return self._wrap(model, self.is_compiled), None

    def _wrap(self, model: Any, is_compiled: bool) -> Any:
        """Returns the model as submissions get it: distributed over the ranks, and compiled."""
        if self.backend.topology.world_size > 1:
            gpus = [self.backend.device] if self.backend.device_type == "cuda" else None
            model = nn.parallel.DistributedDataParallel(
                model, device_ids=gpus, find_unused_parameters=self._has_unused_parameters
            )
        return torch.compile(model, dynamic=False) if is_compiled else model

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: dict[str, spec.Tensor],
        model_state: spec.ModelAuxiliaryState,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | None = None,
        *,
        use_running_average_bn: bool | None = None,
    ) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        training = mode == spec.ForwardPassMode.TRAIN
        if params.training != training:
            params.train(training)
        norms = _batch_norms(params) if self._has_batch_norm else ()
        for layer in norms:
            layer.track_running_stats = update_batch_norm
            layer.training = training and not use_running_average_bn
        try:
            with torch.set_grad_enabled(training and torch.is_grad_enabled()):
                inputs = augmented_and_preprocessed_input_batch["inputs"]
                return self._call_model(
                    params, inputs, self._dropout_rate(mode, dropout_rate)
                ), None
        finally:
            # For a submission that calls the module itself, to recompute the statistics.
            for layer in norms:
                layer.track_running_stats, layer.training = True, training

    def _call_model(self, model: Any, inputs: Any, dropout_rate: Any) -> Any:
        return model(inputs, dropout_rate)

    def check_can_evaluate(self, params: spec.ParameterContainer) -> None:
        if self.device_mesh is None:
            is_distributed = self.backend.topology.world_size > 1
            if is_distributed and self._has_batch_norm and not self.averages_ranks_for_evaluation:
                # Rank 0's statistics are evaluated. DistributedDataParallel sends them too, but
                # not after a pass without gradients, as when prepare_for_eval recomputes them.
                for layer in _batch_norms(params):
                    for buffer in layer.buffers():
                        torch.distributed.broadcast(buffer, 0)
            return
        first, *others = self.backend.gather(mesh.fingerprint(params))
        if any(other != first for other in others):
            raise RuntimeError(
                "The ranks hold different weights, and each evaluates the whole model. In "
                "prepare_for_eval, send every stage's weights to the other stages."
            )

    def for_evaluation(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState
    ) -> spec.ModelInitState:
        is_data_parallel = self.device_mesh is None and self.backend.topology.world_size > 1
        if is_data_parallel and self.averages_ranks_for_evaluation:
            _average_over_ranks(params)
        return params, model_state

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        return self.model_fn(params, batch, model_state, spec.ForwardPassMode.EVAL, None, False)[0]

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key.rpartition(".")[0] == self.output_layer

    def output_activation_fn(self, logits_batch: spec.Tensor, framework: str) -> spec.Tensor:
        if self.loss_type == spec.LossType.SIGMOID_CROSS_ENTROPY:
            return logits_batch.sigmoid()
        return logits_batch.softmax(dim=-1)


def compiled_with_model(loss_fn: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `loss_fn` so that it follows the workload's `compile_loss`."""

    @functools.wraps(loss_fn)
    def call(workload: PyTorchWorkload, *arguments: Any, **keywords: Any) -> Any:
        # A submission may be compiling its whole step.
        is_wanted = not torch.compiler.is_compiling() and workload.pipeline.spec.compile_loss
        if not (is_wanted and workload.is_compiled):
            return loss_fn(workload, *arguments, **keywords)
        if workload._compiled_loss_fn is None:
            workload._compiled_loss_fn = torch.compile(loss_fn, dynamic=False)
        return workload._compiled_loss_fn(workload, *arguments, **keywords)

    return call


def _average_over_ranks(model: nn.Module) -> None:
    """Replaces the model's weights and buffers by their means over the ranks."""
    state = model.state_dict()
    for name, tensor in state.items():
        # A subclass, such as a sharded tensor, does not hold a copy on each rank.
        if type(tensor) is torch.Tensor and tensor.is_floating_point():
            # The mean of equal values is exact in double precision, for any number of ranks.
            total = tensor.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
            torch.distributed.all_reduce(total)
            state[name] = (total / torch.distributed.get_world_size()).to(tensor.dtype)
    model.load_state_dict(state)


def _batch_norms(model: nn.Module) -> list[Any]:
    return [layer for layer in model.modules() if getattr(layer, "running_mean", None) is not None]


class PyTorchClassifier(PyTorchWorkload):
    """A `PyTorchWorkload` whose loss is the softmax cross-entropy.

    The labels may be class ids or distributions over the classes. A subclass defines `build_model`
    and `output_layer`.

    Args:
        pipeline: The workload's batches and metrics.
        goal: The workload's target and budget.
        backend: The run's device and ranks.

    Example:
        >>> class Model(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.head = nn.Linear(2, 3)
        ...     def forward(self, inputs, dropout_rate):
        ...         return self.head(nn.functional.dropout(inputs, dropout_rate))
        >>> class Workload(PyTorchClassifier):
        ...     output_layer = "head"
        ...     def build_model(self):
        ...         return Model()
        >>> Workload.__abstractmethods__  # Nothing else is left to define.
        frozenset()
    """

    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        losses = nn.functional.cross_entropy(
            logits_batch, label_batch, reduction="none", label_smoothing=label_smoothing
        )
        return masked_loss(losses, mask_batch)


class PyTorchImageClassifier(PyTorchClassifier):
    """A classifier that gets the pipeline's channels-last images with their channels first."""

    def place(self, batch: Batch) -> Batch:
        placed = super().place(batch)
        # Transposing is quickest on the device.
        return {**placed, "inputs": placed["inputs"].permute(0, 3, 1, 2).contiguous()}


def masked_loss(losses: torch.Tensor, mask: torch.Tensor | None) -> dict[str, torch.Tensor]:
    """Returns the dict that `loss_fn` must return.

    Args:
        losses: The loss of each example, including the padding.
        mask: 1 for each real example and 0 for padding, or None if there is no padding.

    Example:
        >>> result = masked_loss(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([1, 1, 0]))
        >>> {name: value.tolist() for name, value in result.items()}
        {'summed': 3.0, 'n_valid_examples': 2.0, 'per_example': [1.0, 2.0, 0.0]}
    """
    # In bfloat16, a count of 1,001 would be 1,000.
    losses = losses.to(torch.promote_types(losses.dtype, torch.float32))
    if mask is None:
        count = losses.new_full((), len(losses))
    else:
        losses, count = losses * mask, mask.sum(dtype=losses.dtype)
    return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}
