"""`param_utils` of the official harness. Importing it loads neither framework."""

from collections.abc import Mapping
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import parameters


def jax_param_shapes(params: spec.ParameterContainer) -> spec.ParameterShapeTree:
    """Returns a pytree like `params`, with a `ShapeTuple` in place of each array.

    Args:
        params: A Flax model's parameters.

    Example:
        >>> import numpy as np
        >>> jax_param_shapes({"kernel": np.ones((2, 3))})["kernel"].shape_tuple
        (2, 3)
    """
    import jax

    return jax.tree.map(lambda leaf: spec.ShapeTuple(leaf.shape), params)


def jax_param_types(param_shapes: Mapping[str, Any], parent_name: str = "") -> dict[str, Any]:
    """Returns a pytree with each parameter's `ParameterType`, derived from its name.

    Args:
        param_shapes: The result of `jax_param_shapes`.
        parent_name: The keys above `param_shapes`, if it is part of a larger tree.

    Example:
        >>> shapes = {"Conv_0": {"kernel": spec.ShapeTuple((3, 3, 1, 8))}}
        >>> jax_param_types(shapes)["Conv_0"]["kernel"].name
        'CONV_WEIGHT'
    """
    return parameters.flax_types(param_shapes, parent_name.lower())


def pytorch_param_shapes(model: Any) -> dict[str, spec.ShapeTuple]:
    """Returns the `ShapeTuple` of each parameter, by name.

    Args:
        model: A `torch.nn.Module`.

    Example:
        >>> import torch
        >>> tuple(pytorch_param_shapes(torch.nn.Linear(2, 3))["weight"].shape_tuple)
        (3, 2)
    """
    return {name: spec.ShapeTuple(parameter.shape) for name, parameter in model.named_parameters()}


def pytorch_param_types(param_shapes: Mapping[str, Any]) -> dict[str, spec.ParameterType]:
    """Returns the `ParameterType` of each parameter, derived from its name.

    Args:
        param_shapes: The result of `pytorch_param_shapes`.

    Example:
        >>> pytorch_param_types({"bn1.weight": spec.ShapeTuple((8,))})["bn1.weight"].name
        'BATCH_NORM_SCALE'
    """
    return {name: parameters.pytorch_type(name) for name in param_shapes}
