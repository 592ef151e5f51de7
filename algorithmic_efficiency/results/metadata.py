"""The facts about the machine and the code that go into meta_data_<N>.json."""

import contextlib
import functools
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from algorithmic_efficiency import __version__

FORMAT_VERSION = 1
HARNESS = "algorithmic-efficiency"


def describe_system() -> dict[str, Any]:
    memory = psutil.virtual_memory()
    facts = {
        "format_version": FORMAT_VERSION,
        "harness": HARNESS,
        "harness_version": __version__,
        "os_platform": platform.platform(),
        "python_version": platform.python_version(),
        "python_compiler": platform.python_compiler(),
        "numpy_version": np.__version__,
        "cpu_model_name": _cpu_model(),
        "cpu_count": psutil.cpu_count(),
        "cpu.util.avg_percent_since_last": psutil.cpu_percent(),
        "mem.total": memory.total,
        "mem.available": memory.available,
        "mem.used": memory.used,
        "mem.percent_used": memory.percent,
    }
    return facts | _git_facts()


def _cpu_model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe_users_repository(folder: Path) -> dict[str, object]:
    """Returns the commit of the git repository that holds `folder`, if there is one."""
    commit = _git(folder, "rev-parse", "HEAD")
    if commit is None:
        return {}
    changes = _git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return {"submission_git_commit_hash": commit, "submission_git_is_dirty": bool(changes)}


@functools.cache
def _git_facts() -> dict[str, str]:
    checkout = Path(__file__).resolve().parents[2]
    if not (checkout / ".git").exists():
        return {}
    answer = _git(checkout, "rev-parse", "HEAD", "--abbrev-ref", "HEAD") or ""
    return dict(zip(("git_commit_hash", "git_branch"), answer.split(), strict=False))


def _git(folder: Path, *words: str) -> str | None:
    """Returns git's answer, or None if git is missing or the folder is in no repository."""
    command = ["git", "-C", str(folder), *words]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()
