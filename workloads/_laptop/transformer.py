"""The blocks of a plain pre-norm Transformer, and the norm that follows them."""

import math

from algorithmic_efficiency.spec import ParameterType as Type
from algorithmic_efficiency.spec import Tensor

from . import TransformerConfig
from .layers import Dense, Layer, Norm, Ops

_PROJECTIONS = {"query": Type.ATTENTION_Q, "key": Type.ATTENTION_K, "value": Type.ATTENTION_V}


def layers(config: TransformerConfig) -> dict[str, Layer]:
    """Returns the layers. As in GPT-2, those that feed the residual stream start smaller."""
    width, small = config.width, 1 / math.sqrt(2 * config.layers)
    found: dict[str, Layer] = {}
    for block in range(config.layers):
        found[f"block{block}_norm1"] = Norm(width)
        for name, kind in _PROJECTIONS.items():
            # A bias of the keys would change no output. Its gradient would be rounding error,
            # which Adam scales up to full steps.
            bias = None if name == "key" else Type.ATTENTION_BIAS
            found[f"block{block}_attention_{name}"] = Dense(width, width, 1, kind, bias)
        found[f"block{block}_attention_out"] = Dense(
            width, width, small, Type.ATTENTION_OUT, Type.ATTENTION_BIAS
        )
        found[f"block{block}_norm2"] = Norm(width)
        found[f"block{block}_mlp_up"] = Dense(width, 4 * width)
        found[f"block{block}_mlp_down"] = Dense(4 * width, width, small)
    return {**found, "final_norm": Norm(width)}


def forward(ops: Ops, config: TransformerConfig, states: Tensor, *, is_causal: bool) -> Tensor:
    """Returns new states. Their axes are (batch, position, feature)."""
    by_head = (*states.shape[:2], config.heads, -1)
    for block in range(config.layers):
        normed = ops.layer(f"block{block}_norm1", states)
        queries, keys, values = (
            ops.layer(f"block{block}_attention_{name}", normed).reshape(by_head).swapaxes(1, 2)
            for name in _PROJECTIONS
        )
        mixed = ops.attend(queries, keys, values, is_causal).swapaxes(1, 2).reshape(states.shape)
        states = states + ops.layer(f"block{block}_attention_out", mixed)
        hidden = ops.layer(f"block{block}_mlp_up", ops.layer(f"block{block}_norm2", states))
        states = states + ops.layer(f"block{block}_mlp_down", ops.gelu(hidden))
    return ops.layer("final_norm", states)
