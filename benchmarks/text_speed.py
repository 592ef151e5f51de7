"""The text workloads' input pipelines and beam search, in CPU time on one thread.

python -m benchmarks.text_speed [--full_size_search]

The search takes all 255 steps. Its model is a quarter of wmt's in width and vocabulary, unless the
flag is given. The exit status is 1 if input takes 5% of a step, or the cache saves less than 5x.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from algorithmic_efficiency import spec, terminal
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.workloads.wmt import beam_search, network
from tests.harness import key
from tests.workloads.text_case import Arrays, resized

BATCH_SIZES = {"wmt": 128, "finewebedu_lm": 64}


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def generated(name: str, vocab_size: int, pairs: int = 1_000_000) -> Arrays:
    """Far more ids than a CPU's caches hold. Sentences have 30 on average."""
    random = np.random.RandomState(0)
    if name != "wmt":
        tokens = random.randint(vocab_size, size=100_000_000, dtype=np.uint16)
        return Arrays({"tokens": tokens}, vocab_size=vocab_size)
    lengths = random.gamma(3, 10, (pairs, 1)) * random.uniform(0.8, 1.2, (pairs, 2))
    lengths = lengths.clip(2, 256).astype(np.uint16)
    ids = random.randint(3, vocab_size, size=lengths.sum(axis=0).max(), dtype=np.uint16)
    table = np.frombuffer(json.dumps([["", ""]] * vocab_size).encode(), np.uint8)
    return Arrays({"vocabulary/table": table, "inputs": ids, "targets": ids, "lengths": lengths})


def input_and_step(name: str, vocab_size: int) -> tuple[float, float]:
    """The seconds to deliver a whole batch, and for a forward and backward pass of one row."""
    workload = resized(name, "pytorch", generated(name, vocab_size))
    settings = {"batch_size": BATCH_SIZES[name], "sharding": Sharding(), "place": workload.place}
    queue = InputQueue(workload.pipeline, seed=0, **settings)
    row = {field: values[:1] for field, values in next(queue).items()}
    input_s, _ = timed(lambda: sum(1 for _ in zip(range(200), queue, strict=False)))
    model, _ = workload.init_model_fn(key(workload))

    def step() -> None:
        logits, _ = workload.model_fn(model, row, None, spec.ForwardPassMode.TRAIN, None, False)
        workload.loss_fn(row["targets"], logits, row["weights"])["summed"].backward()

    return input_s / 200, timed(step)[0]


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
        best = model.logits(x[:, -1]).log_softmax(dim=-1).topk(beam_search.CANDIDATES)
        return [part.view(*ids.shape, -1).numpy() for part in best]

    return step


@torch.no_grad()
def searches(divisor: int) -> tuple[float, float]:
    sizes = {"width": 1024 // divisor, "mlp_width": 1024 // divisor, "heads": 16 // divisor}
    workload = resized("wmt", "pytorch", generated("wmt", 32_000 // divisor, 10), **sizes)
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


def main() -> int:
    torch.set_num_threads(1)
    rows, shares = [], []
    for name, vocab_size in (("wmt", 32_000), ("finewebedu_lm", 50_257)):
        input_s, step_s = input_and_step(name, vocab_size)
        shares.append(input_s / step_s)
        batch = f"{input_s * 1000:.2f} ms for {BATCH_SIZES[name]} rows"
        rows.append((name, batch, f"{step_s:.1f} s for 1 row", f"{shares[-1]:.4%}"))
    print(terminal.table(("workload", "input", "full-size step", "share"), rows), end="\n\n")

    plain_s, cached_s = searches(1 if "--full_size_search" in sys.argv else 4)
    row = ("255 steps", f"{plain_s:.1f} s", f"{cached_s:.1f} s", f"{plain_s / cached_s:.1f}")
    print(terminal.table(("beam search", "recomputing", "cached", "ratio"), [row]))
    return int(max(shares) >= 0.05 or plain_s < 5 * cached_s)


if __name__ == "__main__":
    sys.exit(main())
