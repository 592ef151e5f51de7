"""The Transformer in Flax, and its side of the beam search."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import layers, sharding
from algorithmic_efficiency.data.pipeline import Batch

from .._tokens.jax_model import TokenWorkload
from . import TransformerConfig, beam_search, network
from .network import NO_DROPOUT, Rates

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": nn.relu, "tanh": nn.tanh}
_XAVIER = nn.initializers.xavier_uniform()
# The cache starts with this many steps' room and doubles. Each size is compiled.
_FIRST_ROOM = 32

# Each is (rows, heads, positions, head width).
KeysValues = tuple[jax.Array, jax.Array]
# In the search, this adds new ones to the cache and returns all that it holds.
Remember = Callable[[KeysValues], KeysValues]


class _Attention(nn.Module):
    config: TransformerConfig

    def setup(self) -> None:
        width, heads = self.config.width, self.config.heads
        dense = functools.partial(nn.DenseGeneral, use_bias=False, kernel_init=_XAVIER)
        self.query, self.key, self.value = (dense((heads, width // heads)) for _ in range(3))
        self.out = dense(width, axis=(-2, -1))

    def keys_values(self, x: jax.Array) -> KeysValues:
        return self.key(x).swapaxes(1, 2), self.value(x).swapaxes(1, 2)

    def __call__(
        self, x: jax.Array, visible: jax.Array, rate: Any, memory: KeysValues | Remember | None
    ) -> jax.Array:
        if not isinstance(memory, tuple):
            own = self.keys_values(x)
            memory = own if memory is None else memory(own)
        # JAX's fused attention has no dropout, and its cuDNN kernel no float32.
        scores = jnp.einsum("bqhd,bhkd->bhqk", self.query(x) * self.config.score_scale, memory[0])
        weights = nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min))
        weights = layers.dropout(self, weights, rate)
        return self.out(jnp.einsum("bhqk,bhkd->bqhd", weights, memory[1]))


class _Mlp(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(self, x: jax.Array, rate: Any) -> jax.Array:
        config = self.config
        dense = functools.partial(
            nn.Dense, kernel_init=_XAVIER, bias_init=nn.initializers.normal(1e-6)
        )
        hidden = _ACTIVATIONS[config.activation](dense(config.mlp_width)(x))
        if config.glu:
            hidden *= dense(config.mlp_width)(x)
        return dense(config.width)(layers.dropout(self, hidden, rate))


class _Layer(nn.Module):
    """Its attributes have the names that Flax gave the official model's parts."""

    config: TransformerConfig

    def setup(self) -> None:
        self.MultiHeadDotProductAttention = [_Attention(self.config) for _ in range(2)]
        self.LayerNorm = [nn.LayerNorm(epsilon=1e-6) for _ in range(3)]
        self.MlpBlock_0 = _Mlp(self.config)

    def source_keys_values(self, encoded: jax.Array) -> KeysValues:
        return self.MultiHeadDotProductAttention[1].keys_values(encoded)

    def __call__(
        self,
        x: jax.Array,
        rates: Rates,
        visible: jax.Array,
        source: tuple[KeysValues, jax.Array] | None = None,
        remember: Remember | None = None,
    ) -> jax.Array:
        """Applies the layer. `source` has the encoder's keys and values, and their mask."""
        norms, attentions = iter(self.LayerNorm), self.MultiHeadDotProductAttention

        def add(x: jax.Array, sublayer: Callable[..., jax.Array], *rest: Any) -> jax.Array:
            norm = next(norms)
            if self.config.pre_ln:
                return x + layers.dropout(self, sublayer(norm(x), *rest), rates.other)
            return norm(x + layers.dropout(self, sublayer(x, *rest), rates.other))

        x = add(x, attentions[0], visible, rates.attention, remember)
        if source is not None:
            x = add(x, attentions[1], source[1], rates.attention, source[0])
        return add(x, self.MlpBlock_0, rates.other)


class _Stack(nn.Module):
    config: TransformerConfig
    prefix: str

    def setup(self) -> None:
        names = (f"{self.prefix}block_{number}" for number in range(self.config.layers))
        self.blocks = [_Layer(self.config, name=name) for name in names]
        self.norm = nn.LayerNorm(epsilon=1e-6, name=f"{self.prefix}_layernorm")

    def finish(self, x: jax.Array) -> jax.Array:
        return self.norm(x) if self.config.pre_ln else x


class Transformer(nn.Module):
    config: TransformerConfig
    vocab_size: int

    def setup(self) -> None:
        self.shared_embedding = nn.Embed(
            self.vocab_size, self.config.width, embedding_init=nn.initializers.normal(1.0)
        )
        self.encoder = _Stack(self.config, "encoder")
        self.decoder = _Stack(self.config, "encoderdecoder")

    def _code(self, positions: jax.Array) -> jax.Array:
        return network.position_code(jnp, positions, jnp.arange(self.config.width // 2))

    def _embed(self, ids: jax.Array, positions: jax.Array | None, rate: Any) -> jax.Array:
        code = self._code(jnp.arange(ids.shape[1]))
        code = code if positions is None else code[positions]
        return layers.dropout(self, self.shared_embedding(ids) + code, rate)

    def _logits(self, x: jax.Array) -> jax.Array:
        return self.shared_embedding.attend(self.decoder.finish(x) * self.config.width**-0.5)

    def encode(self, rows: Batch, rates: Rates = NO_DROPOUT) -> list[KeysValues]:
        """Returns the keys and values that each layer of the decoder attends to."""
        x = self._embed(rows["inputs"], rows.get("inputs_position"), rates.other)
        visible = network.visible(rows, "inputs", "inputs")
        for layer in self.encoder.blocks:
            x = layer(x, rates, visible)
        x = self.encoder.finish(x)
        return [layer.source_keys_values(x) for layer in self.decoder.blocks]

    def __call__(self, rows: Any, rates: Any = NO_DROPOUT) -> jax.Array:
        if self.is_initializing():
            # The parameters are made from a batch's `inputs` alone.
            rows, rates = {"inputs": rows, "targets": rows}, NO_DROPOUT
        memories, targets = self.encode(rows, rates), rows["targets"]
        previous = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)))
        x = self._embed(previous, rows.get("targets_position"), rates.other)
        earlier = network.visible(rows, "targets", "targets", jnp.arange(targets.shape[1]))
        source = network.visible(rows, "targets", "inputs")
        for layer, memory in zip(self.decoder.blocks, memories, strict=True):
            x = layer(x, rates, earlier, (memory, source))
        return self._logits(x)

    def step(
        self, state: Batch, caches: list[KeysValues], ids: jax.Array, position: jax.Array
    ) -> tuple[list[KeysValues], Any]:
        """Decodes one position, and returns the updated caches and the most likely next ids.

        `state` has the source's `inputs` and `memories`, and the hypotheses' `ancestors`.
        """
        filled: list[KeysValues] = []

        def remember(new: KeysValues) -> KeysValues:
            write = functools.partial(
                jax.lax.dynamic_update_slice_in_dim, start_index=position * ids.shape[1], axis=2
            )
            filled.append(jax.tree.map(write, caches[len(filled)], new))
            return filled[-1]

        x = self.shared_embedding(ids) + self._code(position)
        source = network.visible(state, "targets", "inputs")
        for layer, memory in zip(self.decoder.blocks, state["memories"], strict=True):
            x = layer(x, NO_DROPOUT, state["ancestors"][:, None], (memory, source), remember)
        count = min(beam_search.CANDIDATES, self.vocab_size)
        return filled, jax.lax.top_k(nn.log_softmax(self._logits(x)), count)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _widened(caches: Any, kept: int, slots: int) -> Any:
    padding = (0, 0), (0, 0), (0, slots - kept), (0, 0)
    wider = jax.tree.map(lambda cache: jnp.pad(cache[:, :, :kept], padding), caches)
    return jax.lax.with_sharding_constraint(wider, sharding.along_batch())


class Workload(network.TwoDropoutRates, TokenWorkload):
    output_layer = "shared_embedding"

    def build_model(self) -> nn.Module:
        return Transformer(self.model_config, self.pipeline.num_outputs)

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: dict[str, spec.Tensor],
        *args: Any,
        **kwargs: Any,
    ) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        rows = network.model_inputs(augmented_and_preprocessed_input_batch)
        return super().model_fn(params, {"inputs": rows}, *args, **kwargs)

    @functools.cached_property
    def _compiled(self) -> dict[str, Callable[..., Any]]:
        def score(params: Any, batch: Batch) -> Any:
            logits, _ = self.model_fn(params, batch, None, spec.ForwardPassMode.EVAL, None, False)
            loss = self.loss_fn(batch["targets"], logits)["per_example"]
            return {"loss": loss, "predicted": logits.argmax(axis=-1)}

        def apply(method: str, params: Any, *arguments: Any) -> Any:
            return self._model.apply({"params": params}, *arguments, method=method)

        jit = functools.partial(jax.jit, out_shardings=sharding.along_batch())
        return {
            "score": jit(score),
            "encode": jit(functools.partial(apply, "encode")),
            "step": jit(functools.partial(apply, "step"), donate_argnums=2),
        }

    def translate(
        self, params: spec.ParameterContainer, inputs: jax.Array, wanted: int = 1
    ) -> beam_search.Hypotheses:
        """Translates this process's rows. All processes take each step of the search together."""
        backend, beams, limit = self.backend, beam_search.BEAMS, self.model_config.max_length
        memories = self._compiled["encode"](params, {"inputs": inputs})
        caches, room = memories, 0

        def step(ids: np.ndarray, ancestors: np.ndarray, is_open: np.ndarray) -> Any:
            # Settled sentences stay in the batch, as each new shape would be compiled.
            nonlocal caches, room
            slots = ancestors.shape[-1]
            if slots > room:
                kept, room = room, beams * min(limit, 2 * room // beams or _FIRST_ROOM)
                caches = _widened(caches, kept, room)
            padded = np.pad(ancestors, ((0, 0), (0, 0), (0, room - slots)))
            state = {"inputs": inputs, "memories": memories, "ancestors": backend.place(padded)}
            position = np.int32(slots // beams - 1)
            caches, best = self._compiled["step"](
                params, state, caches, backend.place(ids), position
            )
            return backend.to_host(best)

        is_real = backend.to_host(inputs).any(axis=1)
        return beam_search.search(
            step, is_real, limit, wanted=wanted, everywhere=lambda done: all(backend.gather(done))
        )

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        outputs = self._compiled["score"](params, batch)
        return {**outputs, "translations": self.translate(params, batch["inputs"]).ids[:, 0, 1:]}
