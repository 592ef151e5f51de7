"""The batch, the CTC loss and the evaluation of a speech model in JAX."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.backends.jax.workload import JaxWorkload
from algorithmic_efficiency.data.pipeline import Batch

from .. import BLANK, ctc
from ..workload import Noise, SpeechWorkload

Pair = tuple[jax.Array, jax.Array]


def _with_paddings(values: jax.Array, lengths: jax.Array) -> Pair:
    paddings = jnp.arange(values.shape[-1]) >= lengths[..., None]
    return values.astype(jnp.float32), paddings.astype(jnp.float32)


class JaxSpeechWorkload(SpeechWorkload, JaxWorkload):
    output_layer = "Dense_0"
    # Takes the configuration and the number of outputs.
    network: Callable[..., nn.Module]

    def build_model(self) -> nn.Module:
        return self.network(self.model_config, self.pipeline.num_outputs)

    def _init_arguments(self) -> tuple[Any, ...]:
        silence = jnp.zeros((1, self.model_config.audio_samples))
        return (silence, silence), Noise()

    @functools.cached_property
    def _widen(self) -> Callable[..., list[Pair]]:
        def widen(*pairs: Pair) -> list[Pair]:
            return [_with_paddings(*pair) for pair in pairs]

        return jax.jit(widen, out_shardings=sharding.along_batch())

    def place(self, batch: Batch) -> Batch:
        placed = super().place(batch)
        inputs, targets = self._widen(placed["inputs"], placed["targets"])
        return placed | {"inputs": inputs, "targets": targets}

    def loss_fn(
        self,
        label_batch: Pair,
        logits_batch: Pair,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        """Returns the CTC loss. Label smoothing does not apply."""
        (labels, label_paddings), (logits, logit_paddings) = label_batch, logits_batch
        losses = optax.ctc_loss(
            logits, logit_paddings, labels.astype(jnp.int32), label_paddings, blank_id=BLANK
        )
        return ctc.loss_result(jnp, losses, label_batch, logit_paddings, mask_batch)

    @functools.cached_property
    def _forward(self) -> Callable[..., Any]:
        def forward(params: Any, model_state: Any, batch: Batch) -> Any:
            mode = spec.ForwardPassMode.EVAL
            outputs, _ = self.model_fn(params, batch, model_state, mode, None, False)
            losses = self.loss_fn(batch["targets"], outputs)["per_example"]
            return {"loss": losses, "best": (outputs[0].argmax(2), outputs[1])}

        return jax.jit(forward, out_shardings=sharding.along_batch())
