"""What to tell a user whose trial has run out of memory."""

import contextlib
import math
from collections.abc import Iterator

from algorithmic_efficiency.backends import micro_batches
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.progress import Progress

# How CUDA, MPS, PyTorch's CPU allocator and XLA say it. Most raise only a RuntimeError.
_SIGNS = ("out of memory", "can't allocate memory", "resource_exhausted")


@contextlib.contextmanager
def explained(context: RunContext, progress: Progress, eval_shard_size: int) -> Iterator[None]:
    """Turns a lack of memory inside the block into an InputError that names a flag and a value."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not any(s in str(error).lower() for s in _SIGNS):
            raise
        cause = (str(error) or type(error).__name__).partition("\n")[0]
        is_evaluating = progress.evaluation_pending
        remedy = (
            _in_evaluation(context, eval_shard_size) if is_evaluating else _in_training(context)
        )
        raise InputError(f"{remedy}\nThe framework said: {cause:.300}") from None


def _in_training(context: RunContext) -> str:
    count = context.backend.micro_batches
    size = context.batch_size // context.backend.sharding.count
    problem = f"Training ran out of memory, with {size // count} example(s) at a time on a device."
    if (more := micro_batches.next_count(size, count)) is None:
        return f"{problem} No --micro_batches makes that fewer, so it needs a larger device."
    return (
        f"{problem} Run it afresh with --micro_batches={more}, or with --micro_batches=auto. "
        "`algoeff plan` estimates the memory."
    )


def _in_evaluation(context: RunContext, size: int) -> str:
    shards = context.backend.training_sharding.count
    problem = f"Evaluation ran out of memory, with {size} example(s) at a time on a device."
    if size == 1:
        return f"{problem} No --eval_batch_size makes that fewer, so it needs a larger device."
    return (
        f"{problem} Continue with --eval_batch_size={math.ceil(size / 2) * shards}. "
        "No metric depends on it."
    )
