"""The state of the whole process that a run needs, and putting it back when the run has ended.

That is the backend with its process group, the log levels, the signal handlers, the environment,
the import system and the global random generators. A notebook can so start one run after another.
"""

import contextlib
import gc
import importlib
import logging
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from algorithmic_efficiency.backends import diagnosis
from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.compat import current
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed import topology
from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.distributed.watchdog import Watchdog
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import importer, registry, user_code
from algorithmic_efficiency.loading.tracking import Tracker

# Runs in several threads would share all of this state, and each other's time.
_one_run_at_a_time = threading.RLock()
# Official submissions log through absl.
_PACKAGE_LOG, _ABSL_LOG = "algorithmic_efficiency", "absl"

_log = logging.getLogger(__name__)


class RunProcess:
    """A context manager around one run. With several ranks, the failure of one ends them all."""

    def __init__(self, config: RunConfig, environment: Mapping[str, str]) -> None:
        self._config, self._topology = config, topology.detect(environment)
        self.is_only_rank = self._topology.world_size == 1
        self.tracker = Tracker()
        self._backend: Backend | None = None
        self._watchdog: Watchdog | None = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._undo:
            self._undo.enter_context(_one_run_at_a_time)
            self._undo.callback(_restore_environment, dict(os.environ))
            self._undo.callback(random.setstate, random.getstate())
            self._undo.callback(np.random.set_state, np.random.get_state(legacy=False))
            self._undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
            user_code.put_working_folder_last()
            importlib.invalidate_caches()
            self._undo.enter_context(self.tracker.tracking())
            self._undo.callback(importer.uninstall)
            for logger in map(logging.getLogger, (_PACKAGE_LOG, _ABSL_LOG)):
                self._undo.callback(logger.setLevel, logger.level)
            self._level = logging.WARNING if terminal.is_quiet() else logging.INFO
            self._set_log_level(is_reporting=self._topology.rank == 0)
            if self._config.capture_jax_trace and self._config.framework != "jax":
                _log.warning("--capture_jax_trace is ignored: the framework is not jax.")
            if not self.is_only_rank:
                # The ranks meet before anything can fail on one of them, so that all hear of it.
                self._watchdog = Watchdog(self._topology, self.start_backend().gather)
            self._undo = self._undo.pop_all()
        return self

    def start_backend(self) -> Backend:
        """Returns the backend. The first call imports the framework, which takes seconds."""
        if self._backend is not None:
            return self._backend
        with garbage_collector_paused():
            backend = self._backend = registry.start_backend(self._config, self._topology)
        fell_back = self._config.device == "auto" and backend.device_type == "cpu"
        if fell_back and (notice := diagnosis.cpu_notice(self._config.framework)):
            _log.log(notice[0], "%s", notice[1])
        # An earlier run in this process must not spare this one its compilation.
        backend.forget_compilations()
        if cache := self._config.compilation_cache:
            self._undo.enter_context(backend.sharing_compilations(Path(cache).expanduser()))
        self._undo.callback(backend.set_generator_state, backend.generator_state())
        self._undo.enter_context(current.run_of(self._config.framework, backend))
        return backend

    def import_workload(self, workload: str) -> None:
        """Imports a defined workload. Its file may make arrays, so the devices are chosen first."""
        if registry.is_defined(workload):
            self.start_backend()
            registry.import_here(workload)

    def silence_unless_reporting(self) -> None:
        """Call this once the submission is loaded, since its pipeline stages pick who reports."""
        self._set_log_level(self.start_backend().reports)

    def _set_log_level(self, is_reporting: bool) -> None:
        for name in (_PACKAGE_LOG, _ABSL_LOG):
            logging.getLogger(name).setLevel(self._level if is_reporting else logging.ERROR)

    @contextlib.contextmanager
    def running_trial(
        self, stop: StopRequest, on_failure_of_a_rank: Callable[[str], None]
    ) -> Iterator[None]:
        """Turns signals into `stop` requests, and keeps old objects from the garbage collector."""
        if self._watchdog is not None:
            self._watchdog.on_failure = on_failure_of_a_rank
        # Otherwise the collector would go through the libraries' objects on the clock.
        gc.freeze()
        try:
            with stop.listening(second_ctrl_c_aborts=self.is_only_rank):
                yield
        finally:
            gc.unfreeze()
        # After an error it stays, to record whichever rank's failure came first.
        if self._watchdog is not None:
            self._watchdog.on_failure = None

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._undo:
            if self._watchdog is not None:
                if error is not None and not isinstance(error, Interrupted):
                    self._watchdog.fail(error)
                self._watchdog.finish()
            if self._backend is not None:
                self._backend.close()
        if isinstance(error, SystemExit):
            raise RuntimeError(f"The submission called sys.exit({error.code!r}).") from error


def _restore_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


@contextlib.contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """Importing a framework makes a million objects and no garbage. So does its first optimizer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Straight to the oldest generation, or the next collection would go through them all.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()
