"""What surrounds each framework's CTC kernel. `xp` is `torch` or `jax.numpy`."""

from typing import Any

from . import NO_ALIGNMENT_LOSS
from .features import Array


def loss_result(
    xp: Any, losses: Array, labels: tuple[Array, Array], logit_paddings: Array, mask: Array | None
) -> dict[str, Array]:
    """Returns the result of `loss_fn`, given each utterance's negative log-likelihood."""
    ids, real = labels[0], 1 - labels[1]
    tokens = real.sum(1)
    # Two equal labels in a row need a blank between them.
    repeats = ((ids[:, 1:] == ids[:, :-1]) * real[:, 1:]).sum(1)
    # The kernels disagree where no alignment exists. A constant also keeps it out of the gradient.
    losses = xp.where(tokens + repeats > (1 - logit_paddings).sum(1), NO_ALIGNMENT_LOSS, losses)
    if mask is not None:
        losses, tokens = losses * mask, tokens * mask
    count = xp.clip(tokens.sum(), min=1)
    return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}
