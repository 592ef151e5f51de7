"""What the harness itself costs: at launch, on each step, over a whole run, and for a logged row.

    python -m benchmarks.harness_speed

All figures but the start of a trial are CPU time. For them, the submission's clock is made to read
that too.
"""

import functools
import gc
import itertools
import sys
import tempfile
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.results.trial_log import TrialLog
from benchmarks import timing
from tests.harness import (
    FRAMEWORKS,
    BareTraining,
    Records,
    make_workload,
    run_arguments,
    write_submission,
)

IMPORT_AND_OPTIMIZER = {
    "pytorch": "import torch; torch.optim.AdamW([torch.zeros(1, requires_grad=True)])",
    "jax": "import flax.linen, jax, optax; optax.adamw(1.0).init(jax.numpy.zeros(1))",
}
NO_BATCH = "def data_selection(*_): pass"
CPU_CLOCK = """
import time, types
from algorithmic_efficiency.training import clock
clock.time = types.SimpleNamespace(perf_counter=time.process_time, time=time.time)
"""
EMPTY_STEPS, MINI_STEPS, ROWS = 200_000, 600, 2000
MINI, DIAGNOSTICS_EVERY = "ogbg_mini", 10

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


def start_of_a_trial(folder: Path, framework: str) -> Row:
    """The wall time until a study's process has the framework, without and with its fork server."""

    def seconds(launcher: Launcher) -> float:
        task = functools.partial(exec, IMPORT_AND_OPTIMIZER[framework], {})
        start = time.perf_counter()
        ranks = launcher.start(
            task, framework=framework, ranks=1, slot=Slot(), output=folder / "output"
        )
        if ranks.wait():
            sys.exit((folder / "output").read_text())
        return time.perf_counter() - start

    with Launcher() as launcher:
        # The first has to wait for the server's imports, as a new process would for its own.
        first, later = seconds(launcher), min(seconds(launcher) for _ in range(3))
    label = f"a study's later trials against its first, {framework}"
    return label, f"{first:.2f} s", f"{later:.2f} s", f"{later - first:+.2f} s"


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
    settings = {"framework": framework, "submission_path": path}
    timing.python(*run_arguments(folder, *flags, before=CPU_CLOCK, **settings))
    summary = Records(folder).summary
    ours_us = 1e6 * summary["submission_s"] / summary["global_step"]
    return f"an empty step, {framework}", "-", f"{ours_us:.1f} µs", "-"


def bare_loop(framework: str) -> None:
    """Prints the seconds of NAdamW's steps on batches that are ready."""
    workload = make_workload(MINI, framework)
    # NAdamW works out what it logs only if there is a logger. That work is its own.
    workload.attach_metrics_logger(types.SimpleNamespace(append_scalar_metrics=lambda *_: None))
    training, size = BareTraining(workload, "nadamw", framework), workload.pipeline.spec.batch_size
    queue = InputQueue(
        workload.pipeline, seed=0, batch_size=size, sharding=Sharding(), place=workload.place
    )
    batches = list(itertools.islice(queue, MINI_STEPS))
    workload.backend.wait_for_device()
    gc.freeze()
    start = time.process_time()
    for step, batch in enumerate(batches):
        training.step(batch, step)
    workload.backend.wait_for_device()
    print(time.process_time() - start)


def whole_run(folder: Path, framework: str) -> Row:
    """The two share a core, so that both meet the same disturbances. Both read CPU time."""
    settings = {"framework": framework, "workload": MINI, "max_global_steps": MINI_STEPS}
    settings |= {"before": CPU_CLOCK, "validation_target": 1, "eval_splits": "validation"}
    commands = ("-m", __spec__.name, framework), run_arguments(folder, "--overwrite", **settings)
    pairs = []
    for _ in range(3):
        with ThreadPoolExecutor() as pool:
            bare, _ = pool.map(lambda command: timing.python(*command), commands)
        pairs.append((float(bare.output.split()[-1]), Records(folder).summary["submission_s"]))
    plain, ours = sorted(pairs, key=lambda pair: pair[1] / pair[0])[1]
    label = f"{MINI_STEPS} steps of {MINI}, {framework}"
    return label, f"{plain:.2f} s", f"{ours:.2f} s", f"{ours / plain - 1:+.1%}"


def with_diagnostics(folder: Path, framework: str) -> Row:
    """The submission time without and with the flag. As above, the two runs share a core."""
    settings = {"framework": framework, "workload": MINI, "max_global_steps": MINI_STEPS}
    settings |= {"before": CPU_CLOCK, "validation_target": 1, "eval_splits": "validation"}
    commands = [
        run_arguments(folder, experiment_name=name, diagnostics_every=every, **settings)
        for name, every in (("plain", None), ("watched", DIAGNOSTICS_EVERY))
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda command: timing.python(*command), commands))
    summaries = [Records(folder, name=name).summary for name in ("plain", "watched")]
    plain, ours = (summary["submission_s"] for summary in summaries)
    logging_s = summaries[1]["logging_s"] - summaries[0]["logging_s"]
    label = f"the same with --diagnostics_every={DIAGNOSTICS_EVERY}, {framework}"
    difference = f"{ours / plain - 1:+.1%}, and {logging_s:+.1f} s of logging"
    return label, f"{plain:.2f} s", f"{ours:.2f} s", difference


def logged_row(folder: Path) -> Row:
    log = TrialLog(folder, launch=0, kept_rows={}, evaluations=[], reports=True, own_rank=None)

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
    for measure, framework in itertools.product(
        (launch, start_of_a_trial, empty_step, whole_run, with_diagnostics), FRAMEWORKS
    ):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), framework))
    with tempfile.TemporaryDirectory() as folder:
        rows.append(logged_row(Path(folder)))
    print(terminal.table(("work", "baseline", "ours", "difference"), rows))


if __name__ == "__main__":
    bare_loop(sys.argv[1]) if sys.argv[1:] else main()
