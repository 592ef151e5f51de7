"""Each full-size workload's step and evaluation, in both frameworks, against the device's limits.

    python -m benchmarks.workload_speed [--device=cuda] [--frameworks=jax] [--workloads=wmt,ogbg]

A step is NAdamW's, on a batch that is ready, at the precision of --benchmark_version.
An accelerator gets an eighth of the baselines' batch, and PyTorch compiles where a run would. A CPU
gets a few examples, one core and no torch.compile. An evaluation is of a batch of the same size.

The limit of a step is the time for its matrix products at the rate of one large product, plus the
time to read and write the weights and moments at the rate of one large copy.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from algorithmic_efficiency import rules, spec
from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.submissions._shared.batches import get_batch_size
from benchmarks import generated, timing
from tests.harness import FRAMEWORKS, BareTraining, key, make_workload
from tests.support import DEVICE

# Examples in a batch on a CPU.
CPU_ROWS = {
    "criteo1tb": 8192,
    "fastmri": 2,
    "finewebedu_lm": 1,
    "imagenet_resnet": 8,
    "imagenet_vit": 8,
    "librispeech_conformer": 1,
    "librispeech_deepspeech": 2,
    "ogbg": 512,
    "wmt": 2,
}
# The whole table, with its gradient and moments, needs more memory than many machines have.
CPU_SIZES = {"criteo1tb": {"vocab_size": 2**19}}
# An update reads a weight, its gradient and two moments, and writes three of them.
BYTES_A_WEIGHT = 7 * 4
ON_CPU = DEVICE == "cpu"


def make(name: str, framework: str, version: str) -> Any:
    data = generated.DATASETS[registry.workload(name).dataset]()
    workload = make_workload(name, framework, data, **(CPU_SIZES.get(name, {}) if ON_CPU else {}))
    workload.backend.set_precision(rules.version(version).precision(framework))
    workload.backend.compile_model = False if ON_CPU else None
    return workload


def batches(workload: Any, rows: int) -> tuple[Any, Any, float | None]:
    """For training and for evaluation, and the seconds to make one where no file is decoded."""
    pipeline, random = workload.pipeline, np.random.RandomState(0)
    if shape := {"fastmri": (320, 320), "imagenet": (224, 224, 3)}.get(pipeline.spec.dataset):
        inputs = random.standard_normal((rows, *shape)).astype(np.float32)
        targets = inputs if len(shape) == 2 else random.randint(1000, size=rows)
        batch = {"inputs": inputs, "targets": targets, "weights": np.ones(rows, bool)}
        return workload.place(batch), workload.place(batch), None
    queue = InputQueue(pipeline, seed=0, batch_size=rows, sharding=Sharding(), place=workload.place)
    count = pipeline.fit("validation", np.arange(rows), rows)
    held_out = workload.place(pipeline.assemble("validation", np.arange(count), rows))
    reads_data = pipeline.spec.dataset != "criteo1tb"
    # So many, since cheap batches are made in bursts.
    input_s = seconds(workload, lambda: next(queue), 500) if reads_data else None
    return next(queue), held_out, input_s


def seconds(workload: Any, work: Callable[[], Any], repeats: int) -> float:
    """The first call, which may compile, does not count."""
    clock, last = time.process_time if ON_CPU else time.perf_counter, []
    for count in (1, repeats):
        start = clock()
        for _ in range(count):
            # JAX only waits for arrays that are still held.
            last[:] = [work()]
        workload.backend.wait_for_device()
    return (clock() - start) / repeats


def device_rates(workload: Any, framework: str) -> tuple[float, float]:
    """Operations a second in a matrix product at the workload's precision, and bytes in a copy."""
    side, repeats = (2048, 3) if ON_CPU else (8192, 20)
    # A GPU at its power limit multiplies constants faster than real values.
    matrix = workload.backend.place(np.random.default_rng(0).standard_normal((side, side), "f"))
    vector = workload.backend.place(np.ones(2**26, np.float32))
    if getattr(workload.model_config, "uses_bfloat16", lambda _: False)(DEVICE):
        matrix = matrix.astype("bfloat16") if framework == "jax" else matrix.bfloat16()
    add_one: Any = type(vector).__iadd__ if framework == "pytorch" else None
    if framework == "jax":
        import jax

        add_one = jax.jit(lambda values, one: values + one, donate_argnums=0)

    def copy() -> None:
        nonlocal vector
        vector = add_one(vector, 1)

    return (
        2 * side**3 / seconds(workload, lambda: matrix @ matrix, repeats),
        2 * 4 * len(vector) / seconds(workload, copy, repeats),
    )


def product_operations(jaxpr: Any) -> int:
    """XLA's own count takes a loop's body once, and includes elementwise work."""
    total = 0
    for equation in jaxpr.eqns:
        settings, shapes = equation.params, [value.aval.shape for value in equation.invars]
        terms = 0
        if equation.primitive.name == "dot_general":
            terms = math.prod(shapes[0][axis] for axis in settings["dimension_numbers"][0][0])
        elif equation.primitive.name == "conv_general_dilated":
            outputs = shapes[1][settings["dimension_numbers"].rhs_spec[0]]
            terms = math.prod(shapes[1]) // outputs // math.prod(settings["lhs_dilation"])
        total += terms and 2 * terms * equation.outvars[0].aval.size
        for inner in (getattr(value, "jaxpr", value) for value in settings.values()):
            if hasattr(inner, "eqns"):
                total += settings.get("length", 1) * product_operations(inner)
    return total


def step_operations(workload: Any, training: BareTraining, batch: Any) -> int:
    """The backward pass counts as two forward passes. Fused attention kernels are not counted."""
    import jax

    def forward(params: Any) -> Any:
        mode = spec.ForwardPassMode.TRAIN
        return workload.model_fn(params, batch, training.model_state, mode, key(workload), True)

    return 3 * product_operations(jax.make_jaxpr(forward)(training.params).jaxpr)


def measure(name: str, framework: str, version: str) -> dict[str, Any]:
    workload = make(name, framework, version)
    rows, repeats = (CPU_ROWS[name], 1) if ON_CPU else (get_batch_size(name) // 8, 20)
    batch, held_out, input_s = batches(workload, rows)
    training, numbers = BareTraining(workload, "nadamw", framework), itertools.count(101)
    sizes: list[int] = []
    nesting.map_leaves(lambda s, _: sizes.append(math.prod(s.shape_tuple)), workload.param_shapes)

    def evaluate() -> Any:
        return workload.eval_outputs(training.params, training.model_state, held_out)

    facts = {
        "rows": rows,
        "weights": sum(sizes),
        "input_s": input_s,
        "step_s": seconds(workload, lambda: training.step(batch, next(numbers)), repeats),
        "rates": device_rates(workload, framework),
        "evaluation_s": seconds(workload, evaluate, min(repeats, 3)),
    }
    if not workload.backend.all_finite(training.params):
        raise FloatingPointError("The weights are no longer finite.")
    if framework == "jax":
        facts["operations"] = step_operations(workload, training, batch)
    return facts


def in_own_process(name: str, framework: str, given: argparse.Namespace) -> dict[str, Any] | None:
    arguments = ["-m", __spec__.name, f"--measure={name}", f"--frameworks={framework}"]
    arguments += [f"--device={given.device}", f"--benchmark_version={given.benchmark_version}"]
    try:
        if given.device == "cpu":
            output = timing.python(*arguments).output
        else:
            output = subprocess.check_output([sys.executable, *arguments], text=True)
    except (SystemExit, subprocess.CalledProcessError) as error:
        print(f"{name} failed in {framework}: {error}", file=sys.stderr)
        return None
    return json.loads(next(line for line in output.splitlines() if line.startswith('{"rows"')))


def describe(name: str, by_framework: dict[str, dict[str, Any]]) -> list[tuple[str, ...]]:
    """Only JAX counts the operations, which are the same in both."""
    operations, rows = by_framework.get("jax", {}).get("operations"), []
    for framework, facts in by_framework.items():
        step_s, (product_rate, copy_rate) = facts["step_s"], facts["rates"]
        limit_s = (operations or 0) / product_rate + BYTES_A_WEIGHT * facts["weights"] / copy_rate
        rows.append(
            (
                *(name, framework, str(facts["rows"])),
                f"{operations / 1e9:,.0f}" if operations else "-",
                f"{product_rate / 1e9:,.0f}",
                f"{1e3 * step_s:,.1f}",
                f"{limit_s / step_s:.0%}" if operations else "-",
                f"{1e3 * facts['evaluation_s']:,.1f}",
                f"{facts['input_s'] / step_s:.3%}" if facts["input_s"] else "-",
            )
        )
    return rows


def report(given: argparse.Namespace) -> bool:
    """Prints the table, and says whether every measurement succeeded."""
    rows, workloads, frameworks = [], given.workloads, given.frameworks
    for name in workloads:
        found = {framework: in_own_process(name, framework, given) for framework in frameworks}
        rows += describe(name, {framework: facts for framework, facts in found.items() if facts})
    header = ("workload", "framework", "batch", "GFLOP", "GFLOP/s of a product", "step ms")
    print(terminal.table((*header, "of the limit", "evaluation ms", "input/step"), rows))
    return len(rows) == len(workloads) * len(frameworks)


def start(description: str | None, device: str) -> argparse.Namespace:
    """Reads the flags, and gives their device to the processes that follow."""

    def some_of(choices: Any) -> Callable[[str], list[str]]:
        def parse(text: str) -> list[str]:
            if not set(names := text.split(",")) <= set(choices):
                raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
            return names

        return parse

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"), default=device)
    parser.add_argument("--frameworks", type=some_of(FRAMEWORKS), default=FRAMEWORKS)
    parser.add_argument("--workloads", type=some_of(CPU_ROWS), default=list(CPU_ROWS))
    parser.add_argument("--benchmark_version", choices=rules.VERSIONS, default="2026")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    given = parser.parse_args()
    # JAX would use every GPU that it sees.
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ.update(ALGOEFF_TEST_DEVICE=given.device, CUDA_VISIBLE_DEVICES=first_gpu)
    return given


def main() -> int:
    given = start(__doc__, "cpu")
    if not given.measure:
        return 0 if report(given) else 1
    print(json.dumps(measure(given.measure, *given.frameworks, given.benchmark_version)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
