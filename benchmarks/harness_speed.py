"""What the harness itself costs: at launch, on each step, over a whole run, and for a logged row.

    python -m benchmarks.harness_speed

The figures on the submission's clock are wall time, so they need a quiet machine.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

from algorithmic_efficiency import rng, submission, terminal
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.records.trial_log import TrialLog
from benchmarks import timing
from tests.harness import FRAMEWORKS, Records, key, make_workload, run_arguments, write_submission

IMPORT_AND_OPTIMIZER = {
    "pytorch": "import torch; torch.optim.AdamW([torch.zeros(1, requires_grad=True)])",
    "jax": "import flax.linen, jax, optax; optax.adamw(1.0).init(jax.numpy.zeros(1))",
}
NO_BATCH = "def data_selection(*_): pass"
EMPTY_STEPS, MINI_STEPS, ROWS = 200_000, 600, 2000
MINI = "ogbg_mini"

Row = tuple[str, str, str, str]


def launch(folder: Path, framework: str) -> Row:
    # JAX would have to compile NAdamW's step, and the baseline compiles nothing.
    path = "nadamw" if framework == "pytorch" else write_submission(folder)
    arguments = run_arguments(
        folder, "--overwrite", "--skip_evals", framework=framework, submission_path=path
    )
    ours = timing.python(*arguments, "--max_global_steps=1", repeats=3).cpu_s
    plain = timing.python("-c", IMPORT_AND_OPTIMIZER[framework], repeats=3).cpu_s
    return f"one step, {framework}", f"{plain:.2f} s", f"{ours:.2f} s", f"{ours - plain:+.2f} s"


def help_and_list() -> list[Row]:
    plain = timing.python("-c", "import absl.flags", repeats=5).cpu_s
    costs = {
        words: timing.python("-m", "algorithmic_efficiency", *words.split(), repeats=5).cpu_s
        for words in ("run --help", "list")
    }
    return [(w, f"{plain:.2f} s", f"{s:.2f} s", f"{s - plain:+.2f} s") for w, s in costs.items()]


def empty_step(folder: Path, framework: str) -> Row:
    path = write_submission(folder, extra=NO_BATCH)
    flags = ("--overwrite", "--skip_evals", f"--workload_options=step_hint={EMPTY_STEPS}")
    timing.python(*run_arguments(folder, *flags, framework=framework, submission_path=path))
    summary = Records(folder).summary
    ours_us = 1e6 * summary["submission_s"] / summary["global_step"]
    return f"an empty step, {framework}", "-", f"{ours_us:.1f} µs", "-"


def bare_loop(framework: str) -> None:
    """Prints the seconds of NAdamW's steps on batches that are ready."""
    workload = make_workload(MINI, framework)
    functions = submission.load(submission.locate("nadamw", framework)[0])
    params, model_state = workload.init_model_fn(key(workload))
    state = functions.init_optimizer_state(workload, params, model_state, None, key(workload))
    size = functions.batch_size(workload.pipeline.spec)
    queue = InputQueue(
        workload.pipeline, seed=0, batch_size=size, sharding=Sharding(), place=workload.place
    )
    batches = list(itertools.islice(queue, MINI_STEPS))
    keys = [
        rng.key(step, rng.Purpose.STEPS, workload.backend.key_dtype) for step in range(MINI_STEPS)
    ]
    workload.backend.wait_for_device()
    start = time.perf_counter()
    for step, batch in enumerate(batches):
        state, params, model_state = functions.update_params(
            workload, params, None, model_state, None, batch, None, state, [], step, keys[step]
        )
    workload.backend.wait_for_device()
    print(time.perf_counter() - start)


def whole_run(folder: Path, framework: str) -> Row:
    settings = {"framework": framework, "workload": MINI, "max_global_steps": MINI_STEPS}
    plain, ours = [], []
    for _ in range(3):
        plain.append(float(timing.python("-m", __spec__.name, framework).output.split()[-1]))
        timing.python(*run_arguments(folder, "--overwrite", **settings))
        ours.append(Records(folder).summary["submission_s"])
    label = f"{MINI_STEPS} steps of {MINI}, {framework}"
    return label, f"{min(plain):.2f} s", f"{min(ours):.2f} s", f"{min(ours) / min(plain) - 1:+.1%}"


def logged_row(folder: Path) -> Row:
    log = TrialLog(folder, launch=0, step=0, kept_rows={}, reports=True, own_rank=None)

    def append(rows: int = ROWS) -> None:
        for step in range(rows):
            log.append_scalar_metrics({"loss": 1 / (step + 3), "grad_norm": 7 / (step + 3)}, step)

    early = 1e6 * timing.cpu_seconds(append) / ROWS
    append(100_000)
    late = 1e6 * timing.cpu_seconds(append) / ROWS
    label = "a row after 100,000, against the first"
    return label, f"{early:.0f} µs", f"{late:.0f} µs", f"{late / early - 1:+.1%}"


def main() -> None:
    rows = help_and_list()
    for measure, framework in itertools.product((launch, empty_step, whole_run), FRAMEWORKS):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), framework))
    with tempfile.TemporaryDirectory() as folder:
        rows.append(logged_row(Path(folder)))
    print(terminal.table(("work", "baseline", "ours", "difference"), rows))


if __name__ == "__main__":
    bare_loop(sys.argv[1]) if sys.argv[1:] else main()
