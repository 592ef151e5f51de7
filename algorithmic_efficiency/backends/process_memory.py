"""The most memory that this process has held: its peak resident set size."""

import contextlib
import ctypes
import re
import resource
import sys
from pathlib import Path


def reset_peak() -> bool:
    """Starts the peak afresh from what is held now, and returns whether the system can do that."""
    with contextlib.suppress(AttributeError, OSError):
        # glibc keeps what an earlier trial has freed, which would count for this one.
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def peak_bytes() -> int:
    """Returns the peak since the process started, or since `reset_peak`."""
    # On Linux, getrusage also counts the peak of the process that started this one.
    with contextlib.suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
