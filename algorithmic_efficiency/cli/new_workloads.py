"""The files that `algoeff new --workload` writes."""

_FILE = '''\
"""A workload in one file: an MLP learns to classify points as a fixed random network does."""

{code}

random = np.random.RandomState(0)
x = random.normal(size=(52_000, 16))
y = (np.tanh(x @ random.normal(0, 0.25, (16, 32))) @ random.normal(size=(32, 10))).argmax(axis=1)

workload = api.define_workload(
    {model},
    train=(x[2000:], y[2000:]),
    validation=(x[:2000], y[:2000]),
    loss="cross_entropy",
    batch_size=64,
    steps=400,
)
'''

_PYTORCH = """\
import numpy as np
from torch import nn

from algorithmic_efficiency import api


def mlp(width=64):
    return nn.Sequential(
        nn.Linear(16, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, 10),
    )
"""

_JAX = """\
import flax.linen as nn
import numpy as np

from algorithmic_efficiency import api


class Mlp(nn.Module):
    width: int = 64

    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(self.width)(x))
        x = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(10)(x)
"""

WORKLOADS = {
    "pytorch": _FILE.format(code=_PYTORCH, model="mlp"),
    "jax": _FILE.format(code=_JAX, model="Mlp"),
}
