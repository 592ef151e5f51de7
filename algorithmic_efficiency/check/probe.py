"""One rank of a watched run: the real runner, with a hook around each submission function.

The probe writes down what it sees, a line of JSON at a time, so that a crash loses none of it.
"""

import contextlib
import dataclasses
import faulthandler
import functools
import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.check import batch_sizes, rule_violations
from algorithmic_efficiency.check.watch import TOO_MANY_COMPILATIONS, Watch
from algorithmic_efficiency.compat import current
from algorithmic_efficiency.errors import DivergedError, InputError
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.loading.finding import Source
from algorithmic_efficiency.loading.named import NamedOptimizer
from algorithmic_efficiency.loading.signatures import SignatureError
from algorithmic_efficiency.loading.submission import Submission
from algorithmic_efficiency.training import hooks, hyperparameter_reads, runner

# How long the harness's own work may take, on top of --timeout. It is longer than a call of the
# submission may take, so that a rank that hangs is named before one that waits for it.
_HARNESS_TIMEOUT_S = 300
_STEPS_BETWEEN_DECISIONS = 10
_BUNDLED = "algorithmic_efficiency.submissions."


class Probe(logging.Handler):
    def __init__(self, watch: Watch) -> None:
        super().__init__(logging.WARNING)
        self._watch, self._rank = watch, int(os.environ.get("RANK", 0))
        self._notes = watch.file("notes", self._rank).open("w", buffering=1)
        self._stack = watch.file("stack", self._rank).open("w")
        self._noted: set[str] = set()
        self._is_inside = False
        self._compiling_steps = 0
        self._globals: dict[str, Any] | None = None
        self._changed_globals: list[str] = []
        self._allow(_HARNESS_TIMEOUT_S + watch.timeout_s)

    def __call__(self, section: hooks.Section, function: Callable[..., Any]) -> Callable[..., Any]:
        """The hook."""
        if section == "load_submission":
            return functools.partial(self._load, function)
        return functools.partial(self._run_trial, function) if section == "trial" else function

    def run(self) -> int:
        """Runs the watched run, and returns the exit status."""
        logging.getLogger("algorithmic_efficiency.checkpoint").addHandler(self)
        try:
            with hooks.installed(self):
                runner.run(self._watch.config)
        except BaseException as error:
            self._note_error("training", f"The run failed with {self._describe(error)}")
            return 1
        self.note("finished", changed_globals=self._changed_globals)
        return 0

    def _run_trial(self, run: Callable[[], None]) -> None:
        """Looks at the submission's modules after the trial, while they are still imported."""
        run()
        self._note_sources()
        now, before = self._own_globals(), self._globals or {}
        self._changed_globals = [name for name, value in now.items() if value != before.get(name)]

    def emit(self, record: logging.LogRecord) -> None:
        self.note("checkpoint_warning", text=record.getMessage())

    def note(self, kind: str, **facts: Any) -> None:
        line = json.dumps({"kind": kind, **facts})
        if line not in self._noted:
            self._noted.add(line)
            print(line, file=self._notes)

    def _note_inside(self, kind: str, text: str) -> None:
        """Notes something that the harness may do too, but only while the submission is running."""
        if self._is_inside:
            self.note(kind, text=text)

    def _load(self, load: Callable[[Source], Submission], source: Source) -> Submission:
        config = self._watch.config
        self._meter = _meter(config.framework)
        mini = registry.workload(config.workload)
        self._guard = rule_violations.Guard(
            registry.workload_module(mini, f"{config.framework}_model").Workload,
            functools.partial(self._note_inside, "violation"),
        )
        with self._inside("Importing it"):
            try:
                self._functions = functions = load(source)
            except InputError as error:
                if isinstance(source, NamedOptimizer):
                    self.note("misnamed", text=str(error))
                raise
        self.note("loaded", is_named_optimizer=isinstance(source, NamedOptimizer))
        self._note_sources()
        with self._inside("get_batch_size"):
            self.note("batch_sizes", result=batch_sizes.check(functions))
            # A mini does not ask, but the submission may rely on having been asked.
            with contextlib.suppress(Exception):
                functions.get_batch_size(mini.base)
        with self._inside("get_pipeline_stages"):
            self.note("stages", count=functions.pipeline_stages(mini))
        layout = functions.jax_layout if config.jax_layout == "auto" else config.jax_layout
        self._is_stacked = config.framework == "jax" and layout == "pmap"
        return dataclasses.replace(
            functions,
            init_optimizer_state=self._init_optimizer_state,
            data_selection=self._data_selection,
            update_params=self._update_params,
            prepare_for_eval=self._prepare_for_eval,
        )

    def _init_optimizer_state(
        self, workload: Any, params: Any, model_state: Any, point: Any, rng: Any
    ) -> Any:
        self._workload = self._guard.stand_in(workload)
        self._point = hyperparameter_reads.watched(point, self._note_inside)
        with self._inside("init_optimizer_state"):
            state = self._functions.init_optimizer_state(
                self._workload, params, model_state, self._point, rng
            )
        self._globals, self._start_s = self._own_globals(), time.monotonic()
        self.note("initialised")
        return state

    def _data_selection(self, _workload: Any, *arguments: Any) -> Any:
        *state, _, step, rng = arguments
        self._compilations_before = self._meter.compilations()
        with self._inside(f"data_selection, at step {step},"):
            return self._functions.data_selection(self._workload, *state, self._point, step, rng)

    def _update_params(self, global_step: int, **arguments: Any) -> Any:
        if self._has_seen_enough(global_step):
            self.note("cut_short")
            raise spec.TrainingCompleteError
        try:
            result = self._call("update_params", global_step, arguments)
        except DivergedError as error:
            self.note("not_finite", step=global_step, what=f"It raised DivergedError ({error})")
            raise
        has_compiled = self._meter.compilations() > self._compilations_before
        self._compiling_steps += has_compiled
        self.note("step", step=global_step, compiled=has_compiled)
        if not self._meter.all_finite(result[1]):
            self.note("not_finite", step=global_step, what="The weights are NaN or infinite")
        return result

    def _prepare_for_eval(self, global_step: int, **arguments: Any) -> Any:
        names = "optimizer_state", "current_param_container", "model_state"
        result = tuple(arguments[name] for name in names)
        if self._functions.prepare_for_eval is not None:
            result = self._call("prepare_for_eval", global_step, arguments)
        copies = self._meter.copies(result[1], self._is_stacked)
        np.save(self._watch.weights_file(global_step, self._rank), copies)
        self.note("weights", step=global_step)
        return result

    def _call(self, name: str, step: int, arguments: dict[str, Any]) -> tuple[Any, ...]:
        arguments |= {"workload": self._workload, "hyperparameters": self._point}
        with self._inside(f"{name}, at step {step},"):
            result = getattr(self._functions, name)(global_step=step, **arguments)
        is_triple = isinstance(result, tuple | list) and len(result) == 3
        if not (is_triple and self._meter.are_params(result[1], self._workload)):
            kinds = [type(part).__name__ for part in result] if is_triple else []
            what = f"({', '.join(kinds)})" if kinds else f"{result!r:.80}"
            text = f"{name} returned {what}. Return (optimizer_state, params, model_state)."
            self._note_error("signatures", text)
            raise TypeError(text)
        return tuple(result)

    def _has_seen_enough(self, step: int) -> bool:
        if self._watch.last_step is not None:
            return step >= self._watch.last_step
        if step == 0 or step % _STEPS_BETWEEN_DECISIONS:
            return False
        is_slow = time.monotonic() - self._start_s > self._watch.timeout_s
        assert current.backend is not None
        wants_to_stop = is_slow or self._compiling_steps >= TOO_MANY_COMPILATIONS
        return any(current.backend.gather(wants_to_stop))

    @contextlib.contextmanager
    def _inside(self, doing: str) -> Iterator[None]:
        """Surrounds each call of the submission, with its timeout and its errors noted."""
        self._allow(self._watch.timeout_s)
        self._is_inside = True
        try:
            yield
        except BaseException as error:
            self._explain(doing, error)
            raise
        finally:
            self._guard.compare()
            self._is_inside = False
            self._allow(_HARNESS_TIMEOUT_S + self._watch.timeout_s)

    def _allow(self, seconds: int) -> None:
        """Ends the process, with its stack in a file, unless this is called again in time."""
        # This timer works even while native code holds the interpreter's lock.
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._stack)

    def _explain(self, doing: str, error: BaseException) -> None:
        is_stop = isinstance(error, spec.TrainingCompleteError | DivergedError)
        if is_stop and doing.startswith("update_params"):
            return
        if name := hyperparameter_reads.absent_name(error):
            self.note("absent", text=name)
        if isinstance(error, SignatureError):
            self._note_error("signatures", str(error))
        else:
            self._note_error("training", f"{doing} raised {self._describe(error)}")

    def _describe(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if self._watch.is_submissions(frame.filename)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        text = f"{type(error).__name__}{place}: {error!s:.400}".rstrip(".: ")
        if isinstance(error, InputError):
            return f"{text}."
        return f"{text}. Correct that, and check again."

    def _note_error(self, check: str, text: str) -> None:
        self.note("error", check=check, text=text, time=time.time())

    def _modules(self) -> dict[str, dict[str, Any]]:
        """Returns the globals of the submission's files, and of the bundled ones that it uses."""
        found = {}
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            file = names.get("__file__")
            is_source = isinstance(file, str) and file.endswith(".py")
            if is_source and (name.startswith(_BUNDLED) or self._watch.is_submissions(str(file))):
                found[str(file)] = names
        return found

    def _note_sources(self) -> None:
        self.note("sources", files=sorted(self._modules()))

    def _own_globals(self) -> dict[str, Any]:
        def mark(value: Any) -> Any:
            if isinstance(value, dict | list | set):
                return [*map(id, value.values() if isinstance(value, dict) else value)]
            return value if type(value) in (int, str) else id(value)

        return {
            f"{name} of {Path(file).name}": mark(value)
            for file, names in self._modules().items()
            for name, value in names.items()
            if not name.startswith("__")
        }


def main(watch: Watch) -> None:
    """Is all that a watched run's process does."""
    status = Probe(watch).run()
    # A thread of the submission's must not keep the check waiting.
    os._exit(status)


def _meter(framework: str) -> Any:
    if framework == "pytorch":
        from algorithmic_efficiency.check import pytorch_meter

        return pytorch_meter.Meter()
    from algorithmic_efficiency.check import jax_meter

    return jax_meter.Meter()
