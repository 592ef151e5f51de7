"""The share of Shampoo's and SOAP's work that each of several JAX devices has, from shapes alone.

JAX_NUM_CPU_DEVICES=8 python -m benchmarks.divided_work

The work of decomposing a factor is taken as the cube of its side. Nothing is timed.
"""

import math
from typing import Any

import jax

from algorithmic_efficiency import rules
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.submissions._shared.jax_tensors import arrangements
from algorithmic_efficiency.submissions.shampoo import blocks
from algorithmic_efficiency.submissions.shampoo.settings import SELF_TUNING as SHAMPOO
from algorithmic_efficiency.submissions.soap import rule
from algorithmic_efficiency.submissions.soap.settings import SELF_TUNING as SOAP
from tests.collectives import full_size
from tests.harness import key


def share(stacks: list[tuple[int, Any]]) -> str:
    """Takes each stack's length, and the sides of the factors of one entry."""
    costs = [(length, sum(side**3 for side in sides)) for length, sides in stacks]
    own = sum(math.ceil(length / jax.device_count()) * cost for length, cost in costs)
    return f"{own / sum(length * cost for length, cost in costs):.0%}"


def measure(name: str) -> tuple[str, str, str]:
    workload = full_size(name)
    params, _ = jax.eval_shape(workload.init_model_fn, key(workload))
    shapes = [arranged.shape for arranged in arrangements(params)]
    shampoo = [
        (sum(region.num_blocks for region in batch), batch[0].block_shape)
        for batch in blocks.batched(blocks.cut(shapes, SHAMPOO.max_preconditioner_dim))
        if batch[0].preconditioned
    ]
    soap = [
        (shapes.count(shape), rule.new_state(SOAP, shape, tuple, int)["bases"].values())
        for shape in set(shapes)
    ]
    return name, share(shampoo), share(soap)


if __name__ == "__main__":
    rows = [measure(name) for name in rules.version("2026").scored]
    print(terminal.table((f"on {jax.device_count()} devices", "Shampoo", "SOAP"), rows))
