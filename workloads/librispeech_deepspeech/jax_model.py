"""DeepSpeech in Flax. `real` is (batch, frames, 1), and 0 on padding.

Flax names a layer after its class, so these classes have the benchmark's names.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax.layers import dropout
from algorithmic_efficiency.backends.jax.recomputation import in_parts

from .._librispeech.jax_model.layers import (
    Activation,
    BatchNorm,
    LayerNorm,
    Subsample,
    dense,
    front_end,
)
from .._librispeech.jax_model.workload import JaxSpeechWorkload, Pair
from .._librispeech.workload import Noise
from . import CLOSED_GATE, DeepSpeechConfig

_ACTIVATIONS: dict[str, Activation] = {"relu": nn.relu, "tanh": nn.tanh}
_GATES = "ifgo"


def _initial_lstm(key: jax.Array, width: int) -> dict[str, dict]:
    """Returns both directions' parameters, named as in Flax and initialised as in PyTorch."""
    units = width // 2
    bound = units**-0.5
    shape = (2, len(_GATES), width + units + 2, units)
    # Without the barrier, XLA compiles the generator anew for each slice.
    both = jax.lax.optimization_barrier(jax.random.uniform(key, shape, minval=-bound, maxval=bound))
    directions = {}
    for number, draws in enumerate(both):
        cell = {}
        for gate, rows in zip(_GATES, draws, strict=True):
            cell[f"i{gate}"] = {"kernel": rows[:width]}
            # PyTorch has two biases, which add up.
            cell[f"h{gate}"] = {"kernel": rows[width:-2], "bias": rows[-2] + rows[-1]}
        directions[f"LSTMSequenceEncoder_{number}"] = {"cell": cell}
    return directions


class LSTM(nn.Module):
    """Bidirectional. Inputs are projected for all frames at once, and one loop runs both ways."""

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> jax.Array:
        rows, _, width = values.shape
        directions = self.param("LSTM", _initial_lstm, width)
        cells = [directions[f"LSTMSequenceEncoder_{number}"]["cell"] for number in range(2)]

        def joined(source: str, leaf: str) -> list[jax.Array]:
            return [jnp.concatenate([c[source + gate][leaf] for gate in _GATES], -1) for c in cells]

        recurrent = jnp.stack(joined("h", "kernel"))
        closing = (1 - real) * jnp.array([CLOSED_GATE, 0, 0, 0]).repeat(width // 2)
        forwards, backwards = (
            (values @ kernel + bias + closing).swapaxes(0, 1)
            for kernel, bias in zip(joined("i", "kernel"), joined("h", "bias"), strict=True)
        )

        def step(state: Pair, projected: jax.Array) -> tuple[Pair, jax.Array]:
            memory, hidden = state
            i, f, g, o = jnp.split(projected + hidden @ recurrent, len(_GATES), axis=-1)
            memory = nn.sigmoid(f) * memory + nn.sigmoid(i) * nn.tanh(g)
            hidden = nn.sigmoid(o) * nn.tanh(memory)
            return (memory, hidden), hidden

        zeros = jnp.zeros_like(forwards, shape=(2, rows, width // 2))
        _, hidden = jax.lax.scan(step, (zeros, zeros), jnp.stack([forwards, backwards[::-1]], 1))
        return jnp.concatenate([hidden[:, 0], hidden[::-1, 1]], -1).swapaxes(0, 1) * real


class _Normalised(nn.Module):
    """A layer that begins with a norm."""

    config: DeepSpeechConfig
    use_running_average: bool

    def _normalise(self, values: jax.Array, real: jax.Array) -> jax.Array:
        if self.config.norm == "batch":
            return BatchNorm(self.config, self.use_running_average)(values, real)
        return LayerNorm()(values)


class BatchRNN(_Normalised):
    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array, rate: float | jax.Array) -> jax.Array:
        """Applies the norm and the LSTM. There is no dropout."""
        values = self._normalise(values, real)
        return in_parts(self, lambda _, *parts: LSTM()(*parts), values, real)


class FeedForwardModule(_Normalised):
    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array, rate: float | jax.Array) -> jax.Array:
        config = self.config

        def project(module: nn.Module, values: jax.Array, real: jax.Array) -> jax.Array:
            values = _ACTIVATIONS[config.activation](dense(config.width)(values))
            return dropout(module, values * real, rate)

        return in_parts(self, project, self._normalise(values, real), real)


class DeepSpeech(nn.Module):
    config: DeepSpeechConfig
    num_outputs: int

    @nn.compact
    def __call__(self, inputs: Pair, noise: Noise, use_running_average: bool = True) -> Pair:
        config = self.config

        def embed(module: nn.Module, inputs: Pair) -> Pair:
            values, real = front_end(module, config, inputs, noise.spec_augment)
            values, real = Subsample(config.width, _ACTIVATIONS[config.activation])(values, real)
            return dropout(module, values, noise.input_dropout), real

        values, real = in_parts(self, embed, inputs)
        for layer in [BatchRNN] * config.lstm_layers + [FeedForwardModule] * config.dense_layers:
            outputs = layer(config, use_running_average)(values, real, noise.dropout)
            values = values + outputs if config.residual_connections else outputs
        if config.final_layer_norm:
            values = LayerNorm()(values)
        return dense(self.num_outputs)(values), 1 - real[:, :, 0]


class Workload(JaxSpeechWorkload):
    network = DeepSpeech
