"""Claims on cores and GPUs, so that two studies on one machine do not use the same ones."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from algorithmic_efficiency.io import files
from algorithmic_efficiency.launch.slots import Slot

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def free_slots(slots: Sequence[Slot], wanted: int) -> Iterator[list[Slot]]:
    """Claims up to `wanted` slots that no other study of this user has claimed.

    If there is none, it warns and yields one slot that is in use.
    """
    # Not the cache: on a cluster that is shared between machines.
    folder = Path(
        os.environ.get("ALGOEFF_CLAIMS_DIR")
        or Path(tempfile.gettempdir(), f"algoeff-{os.getuid()}")
    )
    claimed: list[Slot] = []
    holder = None
    with contextlib.ExitStack() as claims:
        for slot in slots:
            if len(claimed) == wanted:
                break
            try:
                claims.enter_context(_claim(slot, folder))
            except files.LockHeldError as error:
                holder = error.holder
                continue
            except OSError as error:
                _log.warning("Cannot see whether other studies use the same cores: %s", error)
            claimed.append(slot)
        if wanted and not claimed:
            _log.warning(
                "Another study (%s) is using all cores or GPUs that this one could have. Their "
                "trials will share them, so the seconds of both will be too high. Steps are not "
                "affected.",
                holder,
            )
        elif len(claimed) < wanted:
            _log.info(
                "Another study (%s) is using some of the cores, so %d trial(s) run at a time.",
                holder,
                len(claimed),
            )
        yield claimed or list(slots[:1])


def _claim(slot: Slot, folder: Path) -> contextlib.ExitStack:
    """Locks all of a slot, or none of it."""
    names = [f"cpu{cpu}" for core in slot.cores for cpu in core]
    names += [f"gpu{gpu.replace('/', '-')}" for gpu in slot.gpus]
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as locks:
        # Where a process cannot be tied to cores, a trial takes the whole machine.
        for name in names or ["machine"]:
            locks.enter_context(files.locked(folder / f"{name}.lock"))
        return locks.pop_all()
