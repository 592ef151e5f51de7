"""wmt's beam search with and without its cache, in CPU time on one thread.

python -m benchmarks.search_speed [--full_size]

The search takes all 255 steps. Without the flag, its model is a quarter of wmt's in width and
vocabulary.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.workloads.wmt import beam_search, network
from benchmarks.generated import generated_pairs
from tests.harness import key, make_workload


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def recomputing(model: Any, inputs: torch.Tensor) -> beam_search.Step:
    """Runs the decoder over every whole prefix, but encodes once and projects one position."""
    rows = {"inputs": inputs.repeat_interleave(beam_search.BEAMS, dim=0)}
    memories, source = model.encode(rows), network.visible(rows, "targets", "inputs")
    fed = []

    def step(ids: np.ndarray, ancestors: np.ndarray, is_open: np.ndarray) -> Any:
        fed.append(ids)
        slots = np.broadcast_to(np.concatenate(fed, axis=1)[:, None], ancestors.shape)
        x = model.embed(torch.from_numpy(slots[ancestors].reshape(ids.size, -1)), None, 0.0)
        earlier = torch.ones(len(fed), len(fed), dtype=torch.bool).tril()
        for layer, memory in zip(model.decoder.decoder.layers, memories, strict=True):
            x = layer(x, network.NO_DROPOUT, earlier, (memory, source))
        logits = model.logits(model.decoder.decoder.norm(x[:, -1]))
        best = logits.log_softmax(dim=-1).topk(beam_search.CANDIDATES)
        return [part.view(*ids.shape, -1).numpy() for part in best]

    return step


@torch.no_grad()
def searches(divisor: int) -> tuple[float, float]:
    sizes = {"width": 1024 // divisor, "mlp_width": 1024 // divisor, "heads": 16 // divisor}
    workload = make_workload("wmt", "pytorch", generated_pairs(32_000 // divisor, 10), **sizes)
    model, _ = workload.init_model_fn(key(workload))
    model.eval()
    inputs = torch.arange(3, 33)[None]
    plain_s, plain = timed(
        lambda: beam_search.search(recomputing(model, inputs), np.ones(1, bool), 256)
    )
    cached_s, cached = timed(lambda: workload.translate(model, inputs))
    assert cached.ids[0, 0, -1], "the search ended early"
    np.testing.assert_allclose(cached.scores, plain.scores, rtol=1e-3, atol=1e-3)
    return plain_s, cached_s


def main() -> None:
    torch.set_num_threads(1)
    plain_s, cached_s = searches(1 if "--full_size" in sys.argv else 4)
    row = ("255 steps", f"{plain_s:.1f} s", f"{cached_s:.1f} s", f"{plain_s / cached_s:.1f}")
    print(terminal.table(("beam search", "recomputing", "cached", "ratio"), [row]))


if __name__ == "__main__":
    main()
