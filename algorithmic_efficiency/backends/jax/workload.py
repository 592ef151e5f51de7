"""The base classes of JAX workloads."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import parameters
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.data.pipeline import Batch


class JaxWorkload(BaseWorkload):
    """The base class of a workload's JAX half.

    A subclass defines `build_model`, `loss_fn` and `output_layer`. The harness creates it, and adds
    initialization, sharding and evaluation.

    Args:
        pipeline: The workload's batches and metrics. Its `spec.model` becomes `self.model_config`.
        goal: The workload's target and budget.
        backend: The run's devices and ranks.

    Example:
        >>> class Regression(nn.Module):
        ...     @nn.compact
        ...     def __call__(self, inputs, dropout_rate):
        ...         return nn.Dense(1, name="head")(inputs).squeeze(-1)
        >>> class Workload(JaxWorkload):
        ...     output_layer = "head"
        ...     def build_model(self):
        ...         return Regression()
        ...     def loss_fn(self, label_batch, logits_batch, mask_batch=None, label_smoothing=0.0):
        ...         return masked_loss((logits_batch - label_batch) ** 2, mask_batch)
        >>> Workload.__abstractmethods__  # Nothing else is left to define.
        frozenset()
    """

    # The name of the last layer.
    output_layer: str
    # Whether the model saves memory by itself where `recomputation.is_on()`.
    recomputes_by_block = False
    # Whether the submission has the pmap layout.
    has_device_axis = False

    @abc.abstractmethod
    def build_model(self) -> nn.Module:
        """Returns a module that is called with a batch's `inputs` and the dropout rate.

        A module with batch norm also takes `use_running_average`, and has a default for it.
        """

    @functools.cached_property
    def _model(self) -> nn.Module:
        return self.build_model()

    def _init_arguments(self) -> tuple[Any, ...]:
        inputs = self.pipeline.assemble("train", np.arange(1), 1)["inputs"]
        return jax.tree.map(jnp.asarray, inputs), 0.0

    def _initialize(self, key: jax.Array) -> Any:
        return self._model.init(key, *self._init_arguments())

    def _parameter_types(self, shapes: Any) -> Any:
        return parameters.flax_types(shapes)

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        # This runs once, and on a CPU full optimization of the initializers takes many seconds.
        # JAX refuses compiler options inside a submission's own jit or eval_shape.
        optimize_less = jax.default_backend() == "cpu" and not isinstance(
            jnp.ones(2), jax.core.Tracer
        )
        options = {"xla_backend_optimization_level": 1} if optimize_less else None

        @functools.partial(jax.jit, out_shardings=sharding.replicated(), compiler_options=options)
        def init(key: jax.Array) -> Any:
            return self._initialize(key)

        variables = init(rng)
        params = variables.pop("params")
        shapes = jax.tree.map(lambda leaf: spec.ShapeTuple(leaf.shape), params)
        self._shapes_and_types = shapes, self._parameter_types(shapes)
        return params, variables or None

    def place(self, batch: Batch) -> Batch:
        return super().place({**batch, "weights": batch["weights"].astype(np.float32)})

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
        apply = functools.partial(
            self._model.apply,
            {"params": params, **(model_state or {})},
            augmented_and_preprocessed_input_batch["inputs"],
            self._dropout_rate(mode, dropout_rate),
            rngs=None if rng is None else {"dropout": jnp.asarray(rng)},
        )
        if not model_state:
            return apply(), model_state
        # A training pass uses the batch's statistics even if it leaves the running ones alone.
        if use_running_average_bn or mode != spec.ForwardPassMode.TRAIN:
            return apply(use_running_average=True), model_state
        logits, updated = apply(use_running_average=False, mutable=list(model_state))
        return logits, updated if update_batch_norm else model_state

    @functools.cached_property
    def _forward(self) -> Callable[..., Any]:
        def forward(params: Any, model_state: Any, batch: Batch) -> Any:
            mode = spec.ForwardPassMode.EVAL
            return self.model_fn(params, batch, model_state, mode, None, False)[0]

        return jax.jit(forward, out_shardings=sharding.along_batch())

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        return self._forward(params, model_state, batch)

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == self.output_layer

    def output_activation_fn(self, logits_batch: spec.Tensor, framework: str) -> spec.Tensor:
        if self.loss_type == spec.LossType.SIGMOID_CROSS_ENTROPY:
            return nn.sigmoid(logits_batch)
        return nn.softmax(logits_batch)


class JaxClassifier(JaxWorkload):
    """A `JaxWorkload` whose loss is the softmax cross-entropy.

    The labels may be class ids or distributions over the classes. A subclass defines `build_model`
    and `output_layer`.

    Args:
        pipeline: The workload's batches and metrics.
        goal: The workload's target and budget.
        backend: The run's devices and ranks.

    Example:
        >>> class Model(nn.Module):
        ...     @nn.compact
        ...     def __call__(self, inputs, dropout_rate):
        ...         return nn.Dense(3, name="head")(inputs)
        >>> class Workload(JaxClassifier):
        ...     output_layer = "head"
        ...     def build_model(self):
        ...         return Model()
        >>> Workload.__abstractmethods__  # Nothing else is left to define.
        frozenset()
    """

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        classes = logits_batch.shape[-1]
        if label_batch.ndim < logits_batch.ndim:
            label_batch = nn.one_hot(label_batch, classes)
        labels = (1 - label_smoothing) * label_batch + label_smoothing / classes
        return masked_loss(-(labels * nn.log_softmax(logits_batch)).sum(axis=-1), mask_batch)


def masked_loss(losses: jax.Array, mask: jax.Array | None) -> dict[str, jax.Array]:
    """Returns the dict that `loss_fn` must return.

    Args:
        losses: The loss of each example, including the padding.
        mask: 1 for each real example and 0 for padding, or None if there is no padding.

    Example:
        >>> result = masked_loss(jnp.array([1.0, 2.0, 4.0]), jnp.array([1, 1, 0]))
        >>> {name: value.tolist() for name, value in result.items()}
        {'summed': 3.0, 'n_valid_examples': 2.0, 'per_example': [1.0, 2.0, 0.0]}
    """
    # In bfloat16, a count of 1,001 would be 1,000.
    losses = losses.astype(jnp.promote_types(losses.dtype, jnp.float32))
    if mask is None:
        count = jnp.asarray(len(losses), losses.dtype)
    else:
        losses, count = losses * mask, jnp.sum(mask, dtype=losses.dtype)
    return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}
