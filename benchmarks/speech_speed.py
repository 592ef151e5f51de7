"""The speech input pipeline against a full-size training step, in CPU time for each utterance.

python -m benchmarks.speech_speed [FRAMEWORK...]

The pipeline reads generated 16-bit audio from prepared files, at the benchmark's lengths. It is
timed up to the float32 batch on the device. The step is a forward and a backward pass without an
optimizer. The exit status is 1 if the pipeline takes 5% of a step or more.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import registry, spec, terminal
from algorithmic_efficiency.data import writer
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from tests.harness import key, make_workload

WORKLOADS = ("librispeech_conformer", "librispeech_deepspeech")
# A device's share of the baselines' batch, on eight devices. A step that large does not fit here.
UTTERANCES, INPUT_ROWS, STEP_ROWS = 512, 32, 2
BAR = 0.05


def generate(folder: Path) -> Prepared:
    random = np.random.RandomState(0)
    table = json.dumps([(str(piece), f" {piece}") for piece in range(1024)])
    with writer.writing(folder, "librispeech", {}) as output:
        output.append("vocabulary/table", np.frombuffer(table.encode(), np.uint8))
        # The mean is 12 seconds, as in the corpus.
        for kind, lengths, values in (
            ("audio", (64_000, 320_000), (-3000, 3000)),
            ("labels", (20, 80), (3, 1024)),
        ):
            sizes = random.randint(*lengths, UTTERANCES)
            output.append(kind, random.randint(*values, sizes.sum(), dtype=np.int16))
            for split in SPLITS:
                output.append(f"{split}/{kind}_spans", np.stack([sizes.cumsum() - sizes, sizes], 1))
    return Prepared(folder)


def cpu_seconds(work: Callable[[], Any], repeats: int) -> float:
    """The first call, which may compile, does not count."""
    work()
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def measure(name: str, framework: str, data: Prepared) -> tuple[float, float]:
    workload = make_workload(name, framework, data)
    params, state = workload.init_model_fn(key(workload))
    batches, few = (
        InputQueue(
            workload.pipeline, seed=0, batch_size=rows, sharding=Sharding(), place=workload.place
        )
        for rows in (INPUT_ROWS, STEP_ROWS)
    )
    batch = next(few)

    def loss(params: Any, batch: Any) -> Any:
        mode = spec.ForwardPassMode.TRAIN
        outputs, _ = workload.model_fn(params, batch, state, mode, key(workload), True)
        return workload.loss_fn(batch["targets"], outputs, batch["weights"])["summed"]

    if framework == "jax":
        import jax

        gradient = jax.jit(jax.grad(loss))
        input_s = cpu_seconds(lambda: jax.block_until_ready(next(batches)), 16)
        step_s = cpu_seconds(lambda: jax.block_until_ready(gradient(params, batch)), 1)
    else:
        input_s = cpu_seconds(lambda: next(batches), 16)
        step_s = cpu_seconds(lambda: loss(params, batch).backward(), 1)
    return input_s / INPUT_ROWS, step_s / STEP_ROWS


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        data = generate(Path(scratch, "librispeech"))
        timings = {
            (name, framework): measure(name, framework, data)
            for framework in sys.argv[1:] or registry.FRAMEWORKS
            for name in WORKLOADS
        }
    rows = [
        (*run, f"{1000 * input_s:.2f} ms", f"{step_s:.2f} s", f"{input_s / step_s:.3%}")
        for run, (input_s, step_s) in timings.items()
    ]
    print(terminal.table(("workload", "framework", "input", "step", "share"), rows))
    return 0 if all(input_s < BAR * step_s for input_s, step_s in timings.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
