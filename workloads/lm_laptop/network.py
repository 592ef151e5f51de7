"""A decoder-only Transformer with learned positions and an untied head."""

import functools

from algorithmic_efficiency.spec import Tensor
from algorithmic_efficiency.workloads._laptop import TransformerConfig, transformer
from algorithmic_efficiency.workloads._laptop.layers import Dense, Embedding, Network, Ops

from . import CONTEXT, VOCABULARY

_EMBEDDING_STD = 0.5


def build(config: TransformerConfig) -> Network:
    layers = {
        "token_embedding": Embedding(VOCABULARY, config.width, _EMBEDDING_STD),
        "position_embedding": Embedding(CONTEXT, config.width, _EMBEDDING_STD),
        **transformer.layers(config),
        "head": Dense(config.width, VOCABULARY),
    }
    return Network(layers, functools.partial(_forward, config))


def _forward(config: TransformerConfig, ops: Ops, tokens: Tensor) -> Tensor:
    states = ops.layer("token_embedding", tokens)
    states = states + ops.layer("position_embedding", ops.positions(tokens))
    return ops.layer("head", transformer.forward(ops, config, states, is_causal=True))
