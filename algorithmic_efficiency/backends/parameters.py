"""Derives a parameter's type from its name, by AlgoPerf's rules for each framework."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from algorithmic_efficiency.spec import ParameterType as Type

_FLAX_PROJECTIONS = {
    "key": Type.ATTENTION_K,
    "query": Type.ATTENTION_Q,
    "value": Type.ATTENTION_V,
    "out": Type.ATTENTION_OUT,
}
# The first of these that occurs in the name decides.
_PYTORCH_ATTENTION = {
    "bias": Type.ATTENTION_BIAS,
    "in_proj": Type.ATTENTION_QKV,
    "kv_proj": Type.ATTENTION_KV,
    "k_proj": Type.ATTENTION_K,
    "key": Type.ATTENTION_K,
    "q_proj": Type.ATTENTION_Q,
    "query": Type.ATTENTION_Q,
    "v_proj": Type.ATTENTION_V,
    "value": Type.ATTENTION_V,
    "out": Type.ATTENTION_OUT,
    "scale": Type.WEIGHT,
}


def flax_types(shapes: Mapping[str, Any], parents: str = "") -> dict[str, Any]:
    """Returns a tree of types with the same keys as the parameters."""
    return {
        name: flax_types(child, f"{parents}/{name.lower()}")
        if isinstance(child, Mapping)
        else flax_type(parents, name.lower())
        for name, child in shapes.items()
    }


def flax_type(parents: str, leaf: str) -> Type:
    """Returns a parameter's type from its own key and the joined keys above it, in lower case."""
    is_bias = "bias" in leaf
    if "batchnorm" in parents or "bn" in parents:
        return Type.BATCH_NORM_BIAS if is_bias else Type.BATCH_NORM_SCALE
    if "layernorm" in parents or "ln" in parents:
        return Type.LAYER_NORM_BIAS if is_bias else Type.LAYER_NORM_SCALE
    if "conv" in parents:
        return Type.BIAS if is_bias else Type.CONV_WEIGHT
    if "embedding" in leaf or ("embedding" in parents and leaf == "kernel"):
        return Type.EMBEDDING
    if "attention" in parents:
        return flax_attention_type(parents, leaf)
    return Type.BIAS if is_bias else Type.WEIGHT


def flax_attention_type(parents: str, leaf: str) -> Type:
    if leaf == "kernel":
        return _first_match(parents, _FLAX_PROJECTIONS)
    return _first_match(leaf, {"bias": Type.ATTENTION_BIAS, "in_proj_weight": Type.ATTENTION_QKV})


def pytorch_type(name: str) -> Type:
    """Returns a parameter's type from its name in `named_parameters`."""
    is_bias = "bias" in name
    if "bn" in name:
        return Type.BATCH_NORM_BIAS if is_bias else Type.BATCH_NORM_SCALE
    if "norm" in name or "ln" in name:
        return Type.LAYER_NORM_BIAS if is_bias else Type.LAYER_NORM_SCALE
    if "conv" in name:
        return Type.BIAS if is_bias else Type.CONV_WEIGHT
    if "embed" in name and "weight" in name:
        return Type.EMBEDDING
    if "attn" in name or "attention" in name:
        return pytorch_attention_type(name)
    return Type.BIAS if is_bias else Type.WEIGHT


def pytorch_attention_type(name: str) -> Type:
    return _first_match(name, _PYTORCH_ATTENTION)


def type_of_own_name(leaf: str) -> Type:
    """Returns the type of a parameter of a user's model whose layer's class does not tell."""
    if "bias" in leaf:
        return Type.BIAS
    # A table of positions is often a bare parameter.
    return Type.EMBEDDING if re.search(r"^pos(ition|_|$)|emb", leaf) else Type.WEIGHT


def output_layer(calls: Sequence[tuple[str, int]], output_sizes: Sequence[int]) -> str:
    """Returns the last layer whose matrix gives as many values as the model, or else the last.

    Args:
        calls: Each call of a layer with parameters, in order: the layer's name, and the size of its
            result if it has a matrix, or else 0.
        output_sizes: The size of each array that the model returns.
    """
    fitting = [name for name, size in calls if size in output_sizes]
    return (fitting or [name for name, _ in calls] or [""])[-1]


def _first_match(name: str, types: dict[str, Type]) -> Type:
    return next((kind for fragment, kind in types.items() if fragment in name), Type.WEIGHT)
