"""Runs every optimizer of five packages by its name, with a stop and a resume.

    python -m benchmarks.optimizers [PATTERN ...] [--compiled]

It needs `pip install -c constraints.txt -e ".[optimizers]"`. A pattern such as `heavyball:*SOAP`
selects among the names. The yardstick is a bare loop on a plain MLP. An optimizer passes if it
trains here too, and if a run that was stopped and resumed in a new process ends with the same bits
in its weights and its state as an unbroken one. The exit status is 1 if under 95% pass.

heavyball compiles its kernels with torch.compile. That is turned off, unless --compiled is given.
"""

import argparse
import contextlib
import fnmatch
import functools
import importlib
import inspect
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency import api
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.fork_server import ForkServer
from algorithmic_efficiency.launch.tasks import RunTask

MODULES = {
    "pytorch": ("torch.optim", "pytorch_optimizer", "heavyball"),
    "jax": ("optax", "optax.contrib"),
}
# A prime, so that a counter that is lost on resuming does not happen to be back at its start.
STOP, STEPS = 13, 26
WIDTH = 16
GOAL = 0.95
TIMEOUT_S = 900

Fork = Callable[[Callable[[], Any]], str]


class Outcome(NamedTuple):
    module: str
    # Why it fails in the bare loop, and why here. Empty if it does not.
    bare: str
    here: str


def preload(framework: str, compiled: bool) -> None:
    modules = [*MODULES[framework], "algorithmic_efficiency.training.runner"]
    modules += [f"algorithmic_efficiency.backends.{framework}.workload"]
    for module in modules + (["torch._dynamo"] if framework == "pytorch" else []):
        importlib.import_module(module)
    if framework == "pytorch" and not compiled:
        sys.modules["heavyball.utils"].compile_mode = None


def list_optimizers(framework: str, answer: Path) -> None:
    """Writes the name of every optimizer class, or every function that takes a learning rate."""

    def is_optimizer(name: str, value: Any) -> bool:
        if framework == "pytorch":
            base = sys.modules["torch"].optim.Optimizer
            return isinstance(value, type) and issubclass(value, base) and value is not base
        if not (inspect.isroutine(value) or isinstance(value, functools.partial)):
            return False
        takes_rate = any("learning_rate" in one for one in inspect.signature(value).parameters)
        return takes_rate and not name.startswith("scale_by")

    names = [
        f"{module}:{name}"
        for module in MODULES[framework]
        for name, value in sorted(vars(sys.modules[module]).items())
        if not name.startswith("_") and is_optimizer(name, value)
    ]
    answer.write_text(json.dumps(names))


def problem() -> tuple[np.ndarray, np.ndarray]:
    inputs = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
    return inputs, inputs[:, :10].argmax(1)


def check_trained(before: list[Any], after: list[Any]) -> None:
    if not all(np.isfinite(weights).all() for weights in after):
        raise ArithmeticError("its weights are not finite")
    if all(map(np.array_equal, before, after)):
        raise ArithmeticError("its weights do not change")


def bare_pytorch(constructor: Any, closure: bool, create_graph: bool, train: bool) -> None:
    import torch

    torch.manual_seed(0)
    inputs, labels = map(torch.from_numpy, problem())
    layers = torch.nn.Linear(32, WIDTH), torch.nn.Sigmoid(), torch.nn.Linear(WIDTH, 10)
    model = torch.nn.Sequential(*layers)
    before = [param.detach().numpy().copy() for param in model.parameters()]
    wants_model = next(iter(inspect.signature(constructor).parameters)) == "model"
    optimizer = constructor(model if wants_model else list(model.parameters()))

    @torch.enable_grad()
    def gradient() -> Any:
        model.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward(create_graph=create_graph)
        return loss

    if train:
        optimizer.train()
    for _ in range(STEPS):
        gradient()
        optimizer.step(*[gradient] * closure)
    check_trained(before, [param.detach().numpy() for param in model.parameters()])


def bare_jax(constructor: Any, with_loss: bool) -> None:
    import jax
    import optax

    inputs, labels = problem()
    draw = np.random.default_rng(1).normal
    shapes = (32, WIDTH), (WIDTH,), (WIDTH, 10)
    params = before = [jax.numpy.asarray(draw(size=shape) / 6, "float32") for shape in shapes]

    def loss(params: Any) -> Any:
        logits = jax.nn.sigmoid(inputs @ params[0] + params[1]) @ params[2]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    rate = inspect.signature(constructor).parameters.get("learning_rate")
    has_default = rate is None or isinstance(rate.default, float)
    optimizer = constructor() if has_default else constructor(learning_rate=0.001)

    @jax.jit
    def step(params: Any, state: Any) -> Any:
        value, grads = jax.value_and_grad(loss)(params)
        extra = {"value": value, "grad": grads, "value_fn": loss, "obj_fn": loss}
        if constructor is optax.lbfgs:
            del extra["obj_fn"]
        updates, state = optimizer.update(grads, state, params, **(extra if with_loss else {}))
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(STEPS):
        params, state = step(params, state)
    check_trained(before, params)


def bare_loop(framework: str, name: str) -> None:
    """Tries the plain loop, then those that give more, and raises the plain one's error."""
    module, _, member = name.partition(":")
    constructor, errors = getattr(sys.modules[module], member), []
    loops = {
        "pytorch": (bare_pytorch, itertools.product((False, True), repeat=3)),
        "jax": (bare_jax, [(False,), (True,)]),
    }
    loop, variants = loops[framework]
    for options in variants:
        try:
            return loop(constructor, *options)
        except Exception as error:
            errors.append(error)
    sys.exit(f"{type(errors[0]).__name__}: {' '.join(str(errors[0]).split())}")


def saved_arrays(trial: Path, step: int, part: str) -> list[str]:
    """Returns the digests of the arrays in one part of a checkpoint."""
    folder = trial / f"checkpoint_{step}"
    file = json.loads((folder / "manifest.json").read_text())["files"][0]
    tree = json.loads(zipfile.Path(folder / file, "state.json").read_text())
    return sorted(re.findall(r'"(?:array|numpy)": "(\w+)"', json.dumps(tree[part])))


def check_weights(trial: Path) -> None:
    def arrays(tree: Any) -> list[Any]:
        is_branch = isinstance(tree, dict)
        return [leaf for part in tree.values() for leaf in arrays(part)] if is_branch else [tree]

    try:
        first, last = (arrays(api.load_model(trial, step)) for step in (1, STEPS))
        check_trained([*map(np.asarray, first)], [*map(np.asarray, last)])
    except ArithmeticError as error:
        sys.exit(str(error))


def train_and_resume(fork: Fork, framework: str, name: str, folder: Path) -> str:
    """Returns what goes wrong with the optimizer in the harness, or else an empty string."""

    def run(experiment: str, steps: int) -> str:
        config = RunConfig(
            submission_path=name,
            workload="mnist_mini",
            workload_options=(f"width={WIDTH}", f"step_hint={STEPS}"),
            experiment_dir=str(folder),
            experiment_name=experiment,
            device="cpu",
            rng_seed=0,
            validation_target=2.0,
            eval_splits=("validation",),
            eval_period_steps=STOP,
            max_global_steps=steps,
            resume_last_run=True,
        )
        return fork(RunTask(config))

    unbroken, resumed = (folder / one / f"mnist_mini_{framework}" / "trial_1" for one in "ab")
    if failure := run("a", STEPS):
        return failure
    summary = json.loads((unbroken / "summary.json").read_text())
    if summary["global_step"] != STEPS:
        return f"{summary['status']} at step {summary['global_step']}"
    if not (unbroken / f"checkpoint_{STEPS}").exists():
        return "no checkpoint was written"
    if failure := fork(functools.partial(check_weights, unbroken)) or run("b", STOP):
        return failure
    if not (resumed / f"checkpoint_{STOP}").exists():
        return "the stopped run has no checkpoint"
    if failure := run("b", STEPS):
        return f"on resuming: {failure}"
    for part in ("params", "optimizer_state"):
        if saved_arrays(unbroken, STEPS, part) != saved_arrays(resumed, STEPS, part):
            return f"the resumed run ends with other {part}"
    return ""


@contextlib.contextmanager
def forking(framework: str, compiled: bool, scratch: Path) -> Iterator[Fork]:
    """Yields a function that runs a task in a new process, and returns its error if it fails."""
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).resolve().parent.parent),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        # An optimizer's three runs share their compilations.
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "compiled"),
    }
    server = ForkServer(environment, functools.partial(preload, framework, compiled))

    def fork(task: Callable[[], Any]) -> str:
        with tempfile.TemporaryFile("w+") as output:
            file = output.fileno()
            process = server.start(task, environment=environment, stdout=file, stderr=file)
            try:
                if process.wait(TIMEOUT_S) == 0:
                    return ""
            except subprocess.TimeoutExpired:
                process.kill()
                return f"no end after {TIMEOUT_S} s"
            output.seek(0)
            lines = output.read().strip().splitlines() or [f"exit status {process.returncode}"]
        errors = [line for line in lines if re.match(r"\S*(Error|error:)", line)]
        return (errors or lines)[-1][:160]

    with contextlib.closing(server):
        yield fork


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--compiled", action="store_true")
    options, outcomes = parser.parse_args(), []
    for framework in MODULES:
        with (
            tempfile.TemporaryDirectory() as folder,
            forking(framework, options.compiled, scratch := Path(folder)) as fork,
        ):
            if failure := fork(functools.partial(list_optimizers, framework, scratch / "names")):
                sys.exit(failure)
            for name in json.loads((scratch / "names").read_text()):
                if not any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
                    continue
                bare = fork(functools.partial(bare_loop, framework, name))
                began = time.monotonic()
                with tempfile.TemporaryDirectory() as runs:
                    here = train_and_resume(fork, framework, name, Path(runs))
                seconds = time.monotonic() - began
                outcomes.append(Outcome(name.partition(":")[0], bare, here))
                print(f"{name} ({seconds:.1f} s): {here or 'ok'}", flush=True)
                if bare:
                    print(f"  in the bare loop: {bare}", flush=True)
    if not outcomes:
        sys.exit(f"No optimizer matches {' '.join(options.patterns)}.")
    return report(outcomes)


def report(outcomes: list[Outcome]) -> int:
    """Prints the counts of each package and of all, and returns the exit status."""

    def counts(own: list[Outcome]) -> list[int]:
        bare = [one for one in own if not one.bare]
        only_here = [one for one in own if one.bare and not one.here]
        return [len(own), len(bare), sum(not one.here for one in bare), len(only_here)]

    modules = dict.fromkeys(one.module for one in outcomes)
    rows = [[name, *counts([one for one in outcomes if one.module == name])] for name in modules]
    headings = "package", "optimizers", "train in a bare loop", "of those, pass here", "only here"
    print("\n" + terminal.table(headings, [*rows, ["all", *counts(outcomes)]]))
    _, bare, passed, _ = counts(outcomes)
    return int(passed < GOAL * bare)


if __name__ == "__main__":
    # The other processes cannot import this file as __main__.
    sys.exit(importlib.import_module("benchmarks.optimizers").main())
