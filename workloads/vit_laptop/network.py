"""A vision Transformer with learned positions, which classifies the mean of its patches' states."""

import functools

from algorithmic_efficiency.spec import Tensor
from algorithmic_efficiency.workloads._laptop import TransformerConfig, transformer
from algorithmic_efficiency.workloads._laptop.layers import Dense, Embedding, Network, Ops

from . import CLASSES, PATCH, SIDE

_ACROSS = SIDE // PATCH
_EMBEDDING_STD = 1.0


def build(config: TransformerConfig) -> Network:
    layers = {
        "patch_embedding": Dense(PATCH**2, config.width),
        "position_embedding": Embedding(_ACROSS**2, config.width, _EMBEDDING_STD),
        **transformer.layers(config),
        "head": Dense(config.width, CLASSES),
    }
    return Network(layers, functools.partial(_forward, config))


def _forward(config: TransformerConfig, ops: Ops, images: Tensor) -> Tensor:
    grid = images.reshape(-1, _ACROSS, PATCH, _ACROSS, PATCH).swapaxes(2, 3)
    states = ops.layer("patch_embedding", grid.reshape(-1, _ACROSS**2, PATCH**2))
    states = states + ops.layer("position_embedding", ops.positions(states))
    return ops.layer("head", transformer.forward(ops, config, states, is_causal=False).mean(1))
