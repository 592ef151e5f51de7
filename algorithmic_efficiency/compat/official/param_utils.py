"""`param_utils` of the official harness. Importing it loads neither framework."""

from collections.abc import Mapping
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import parameters


def jax_param_shapes(params: spec.ParameterContainer) -> spec.ParameterShapeTree:
    import jax

    return jax.tree.map(lambda leaf: spec.ShapeTuple(leaf.shape), params)


def jax_param_types(param_shapes: Mapping[str, Any], parent_name: str = "") -> dict[str, Any]:
    return parameters.flax_types(param_shapes, parent_name.lower())


def pytorch_param_shapes(model: Any) -> dict[str, spec.ShapeTuple]:
    return {name: spec.ShapeTuple(parameter.shape) for name, parameter in model.named_parameters()}


def pytorch_param_types(param_shapes: Mapping[str, Any]) -> dict[str, spec.ParameterType]:
    return {name: parameters.pytorch_type(name) for name in param_shapes}
