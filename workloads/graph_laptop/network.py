"""Pre-norm residual message passing over the bonds, a sum over the atoms, and an MLP."""

import functools
from collections.abc import Mapping

from algorithmic_efficiency.spec import Tensor
from algorithmic_efficiency.workloads._laptop.layers import (
    Dense,
    Embedding,
    Layer,
    Network,
    Norm,
    Ops,
)

from . import ATOM_KINDS, TASKS, GraphNetworkConfig

# A layer norm in its place made the final loss vary by a fifth between seeds.
_SUM_SCALE = 0.25
# 7% of the labels are 1. Without this offset, the first steps go into learning that, and how long
# the network then takes to tell molecules apart depends on the seed.
_PRIOR_LOGIT = -2.5


def build(config: GraphNetworkConfig) -> Network:
    width = config.width
    layers: dict[str, Layer] = {"atom_embedding": Embedding(ATOM_KINDS, width, std=1.0)}
    for round_ in range(config.rounds):
        layers[f"round{round_}_norm"] = Norm(width)
        layers[f"round{round_}_up"] = Dense(3 * width, 2 * width, gain=0.5)
        layers[f"round{round_}_down"] = Dense(2 * width, width, gain=0.5)
    layers["atom_norm"] = Norm(width)
    layers["atom_readout"] = Dense(width, 2 * width)
    layers["graph_hidden"] = Dense(2 * width, 4 * width)
    layers["head"] = Dense(4 * width, TASKS, gain=0.1)
    return Network(layers, functools.partial(_forward, config))


def _forward(config: GraphNetworkConfig, ops: Ops, graphs: Mapping[str, Tensor]) -> Tensor:
    states = ops.layer("atom_embedding", graphs["atoms"])
    for round_ in range(config.rounds):
        own = ops.layer(f"round{round_}_norm", states)
        gathered = ops.concatenate([own, graphs["bonds"] @ own, graphs["extra_orders"] @ own])
        hidden = ops.gelu(ops.layer(f"round{round_}_up", gathered))
        states = states + ops.layer(f"round{round_}_down", hidden)
    features = ops.gelu(ops.layer("atom_readout", ops.layer("atom_norm", states)))
    pooled = (features * (graphs["atoms"] > 0)[..., None]).sum(1) * _SUM_SCALE
    return ops.layer("head", ops.gelu(ops.layer("graph_hidden", pooled))) + _PRIOR_LOGIT
