"""Warns if trials will leave this machine's cards unused. Their own warnings go only to files."""

import functools
import logging
import tempfile
import weakref
from pathlib import Path

from algorithmic_efficiency.backends import cards, diagnosis
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.loading import registry

_log = logging.getLogger(__name__)

# `compare` runs many studies with one launcher, and one warning is enough.
_already_asked: weakref.WeakSet[Launcher] = weakref.WeakSet()


def warn(config: RunConfig, launcher: Launcher, slot: Slot) -> None:
    """Starts the framework in another process, but only on a machine that has a card."""
    if config.device != "auto" or launcher in _already_asked or not cards.find():
        return
    _already_asked.add(launcher)
    with tempfile.TemporaryDirectory() as scratch:
        answer, output = Path(scratch, "answer"), Path(scratch, "output")
        task = functools.partial(_write_notice, config, answer)
        launcher.start(task, framework=config.framework, ranks=1, slot=slot, output=output).wait()
        # If the framework has failed to start, the trials will say so.
        if answer.exists():
            level, message = json_files.read(answer, tuple[int, str])
            _log.log(level, "%s", message)


def _write_notice(config: RunConfig, answer: Path) -> None:
    is_on_cpu = registry.start_backend(config, Topology()).device_type == "cpu"
    if is_on_cpu and (notice := diagnosis.cpu_notice(config.framework)):
        json_files.write(answer, notice)
