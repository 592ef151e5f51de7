"""A plain Flax module as a workload."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import parameters
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.backends.jax.workload import JaxWorkload
from algorithmic_efficiency.data.pipeline import Batch
from algorithmic_efficiency.defined import losses
from algorithmic_efficiency.defined.definition import MODE_ARGUMENTS, explaining
from algorithmic_efficiency.defined.workload import PlainWorkload
from algorithmic_efficiency.spec import ParameterType as Type

Path = tuple[str, ...]

_OTHER_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.InstanceNorm)
# The types of a layer's weight and bias. Its class decides, since its name may say anything.
_TYPES = (
    (nn.BatchNorm, Type.BATCH_NORM_SCALE, Type.BATCH_NORM_BIAS),
    (_OTHER_NORMS, Type.LAYER_NORM_SCALE, Type.LAYER_NORM_BIAS),
    ((nn.Conv, nn.ConvLocal, nn.ConvTranspose), Type.CONV_WEIGHT, Type.BIAS),
    (nn.Embed, Type.EMBEDDING, Type.BIAS),
)
_MODE_HINT = "A module with dropout or batch norm must take `train`, and pass it on to them."


class _Loss(losses.Loss):
    xp = jnp

    def from_numpy(self, array: np.ndarray) -> jax.Array:
        return jnp.asarray(array)

    def _vmap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def _as_float(self, array: jax.Array) -> jax.Array:
        return array.astype(jnp.float32)

    def _cross_entropy(self, logits: Any, targets: Any, smoothing: Any) -> jax.Array:
        classes = logits.shape[-1]
        labels = nn.one_hot(targets, classes) if targets.ndim < logits.ndim else targets
        labels = (1 - smoothing) * labels + smoothing / classes
        # A class that the model rules out has a logit of -inf.
        return -jnp.where(labels > 0, labels * nn.log_softmax(self._as_float(logits)), 0).sum(-1)

    def _binary_cross_entropy(self, logits: Any, targets: Any) -> jax.Array:
        return -targets * nn.log_sigmoid(logits) - (1 - targets) * nn.log_sigmoid(-logits)


class Workload(PlainWorkload, JaxWorkload):
    _loss_class = _Loss
    _is_fitted = False

    def build_model(self) -> nn.Module:
        model = self._new_module()
        self._arguments = losses.arguments_of(type(model).__call__)
        return _in_mode(model, False)

    def _options(self, is_training: bool, dropout_rate: Any) -> dict[str, Any]:
        modes = {name: is_training == value for name, value in MODE_ARGUMENTS.items()}
        taken = {name: value for name, value in modes.items() if name in self._arguments}
        return taken | self._dropout_argument(dropout_rate, is_training)

    def _initialize(self, key: jax.Array) -> Any:
        inputs = jax.tree.map(jnp.asarray, self.pipeline.splits["train"].take(np.arange(1))[0])
        layers: dict[Path, type] = {}
        calls: list[tuple[Path, int]] = []

        def note(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result = method(*args, **kwargs)
            if context.method_name != "setup" and context.module.scope is not None:
                layers[context.module.path] = type(context.module)
                calls.append((context.module.path, getattr(result, "size", 0)))
            return result

        model = _in_mode(self._model, True)
        # In training mode, since a layer may be used only then.
        options = self._options(True, None)
        with explaining(self._describe_call(inputs), _MODE_HINT), nn.intercept_methods(note):
            outputs, variables = model.init_with_output(key, inputs, **options)
        variables = {k: v for k, v in nn.unbox(variables).items() if k != "intermediates"}
        flat = traverse_util.flatten_dict(variables.get("params", {}))
        self._check_parameters({"/".join(path): leaf.shape for path, leaf in flat.items()})
        self._types = traverse_util.unflatten_dict({path: _type(path, layers) for path in flat})
        self._has_dropout_layers = any(issubclass(kind, nn.Dropout) for kind in layers.values())
        owners = {path[:-1] for path in flat}
        matrices = {path[:-1] for path, leaf in flat.items() if leaf.ndim > 1}
        self.output_layer = parameters.output_layer(
            [("/".join(p), size if p in matrices else 0) for p, size in calls if p and p in owners],
            [leaf.size for leaf in jax.tree.leaves(outputs)],
        )
        return variables

    def _parameter_types(self, shapes: Any) -> Any:
        return self._types

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        params, model_state = super()._init_model(rng)
        if not self._is_fitted:
            inputs, targets = self._batch_to_try()
            with explaining(f"In evaluation, t{self._describe_call(inputs)[1:]}", _MODE_HINT):
                outputs = jax.jit(self._outputs)(params, model_state, {"inputs": inputs})
            self._fit_to(self.backend.to_host(outputs), targets)
            self._is_fitted = True
        return params, model_state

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
        is_training = mode == spec.ForwardPassMode.TRAIN
        apply = functools.partial(
            _in_mode(self._model, is_training).apply,
            {"params": params, **(model_state or {})},
            augmented_and_preprocessed_input_batch["inputs"],
            **self._options(is_training, self._dropout_rate(mode, dropout_rate)),
        )
        if not is_training:
            return apply(), model_state
        # Flax takes the keys of "dropout", and of any other stream, from this one.
        rngs = None if rng is None else {"params": jnp.asarray(rng)}
        is_frozen = bool(use_running_average_bn)
        with nn.intercept_methods(_running_average) if is_frozen else contextlib.nullcontext():
            outputs, updated = apply(rngs=rngs, mutable=list(model_state or ()))
        return outputs, updated if model_state and update_batch_norm else model_state

    def _outputs(self, params: Any, model_state: Any, batch: Batch) -> Any:
        return self.model_fn(params, batch, model_state, spec.ForwardPassMode.EVAL, None, False)[0]

    @functools.cached_property
    def _forward(self) -> Callable[..., Any]:
        def forward(params: Any, model_state: Any, batch: Batch) -> Any:
            return self._evaluated(self._outputs(params, model_state, batch), batch["targets"])

        return jax.jit(forward, out_shardings=sharding.along_batch())


def _in_mode(model: nn.Module, is_training: bool) -> nn.Module:
    """Returns the module in this mode, if it has a field for that."""
    fields = {field.name for field in dataclasses.fields(model)} & MODE_ARGUMENTS.keys()
    changes: dict[str, Any] = {name: is_training == MODE_ARGUMENTS[name] for name in fields}
    return model.clone(**changes) if changes else model


def _running_average(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Makes batch norm use its running statistics, while dropout stays on."""
    if isinstance(context.module, nn.BatchNorm) and context.method_name == "__call__":
        # Flax refuses to be told both in the call and in the constructor.
        object.__setattr__(context.module, "use_running_average", None)
        args, kwargs = args[:1], {**kwargs, "use_running_average": True}
    return method(*args, **kwargs)


def _type(path: Path, layers: dict[Path, type]) -> Type:
    layer, parent = (layers.get(path[:end], object) for end in (-1, -2))
    is_bias = "bias" in path[-1]
    for kinds, weight, bias in _TYPES:
        if issubclass(layer, kinds):
            return bias if is_bias else weight
    if "norm" in layer.__name__.lower():
        return Type.LAYER_NORM_BIAS if is_bias else Type.LAYER_NORM_SCALE
    if len(path) > 2 and "attention" in parent.__name__.lower():
        return parameters.flax_attention_type(path[-2].lower(), path[-1])
    return parameters.type_of_own_name(path[-1])
