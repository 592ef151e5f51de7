"""Whether a submission has a usable batch size for every workload that is scored."""

import collections
from collections.abc import Callable
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.check.results import Result, found, listed, passed
from algorithmic_efficiency.loading.submission import Submission

# The official runs have 8 GPUs under v0.5 and v0.6, and 4 under 2026.
_DEVICES = {"v0.5": 8, "v0.6": 8, "2026": 4}


def check(functions: Submission) -> Result:
    # Workload -> its base, and the most devices that it runs on. Fewer always divide that.
    workloads: dict[str, tuple[str, int]] = {}
    for name, devices in _DEVICES.items():
        version = rules.version(name)
        for workload, base in {**{w: w for w in version.scored}, **version.held_out}.items():
            workloads.setdefault(workload, (base, devices))

    problems = _problems("get_batch_size", functions.get_batch_size, workloads, is_optional=False)
    if ask := functions.get_eval_batch_size:
        problems += _problems("get_eval_batch_size", ask, workloads, is_optional=True)
    if problems:
        return found(*problems)
    return passed(f"It has a usable one for all {len(workloads)} scored and held-out workloads.")


def _problems(
    name: str, ask: Callable[[str], Any], workloads: dict[str, tuple[str, int]], is_optional: bool
) -> list[str]:
    faults: dict[str, tuple[str, str]] = {}
    for workload, (base, devices) in workloads.items():
        try:
            size = _size(ask, workload, base)
        except (ValueError, KeyError):
            if not is_optional:
                faults[workload] = "has none for", "Add what is missing."
        except Exception as error:
            what = f"raises {type(error).__name__} ({error!s:.100}) for"
            faults[workload] = what, "Return a size, or raise ValueError for a variant."
        else:
            if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
                faults[workload] = f"returns {size!r:.40} for", "Return a whole number above 0."
            elif size % devices:
                remedy = f"Use a multiple of {devices}, the official number of devices."
                faults[workload] = f"returns {size} for", remedy

    grouped = collections.defaultdict(list)
    for workload, fault in faults.items():
        base = workloads[workload][0]
        # A variant that only inherits the fault is mended with its base.
        if base == workload or faults.get(base) != fault:
            grouped[fault].append(workload)
    return [f"{name} {what} {listed(names)}. {remedy}" for (what, remedy), names in grouped.items()]


def _size(ask: Callable[[str], Any], workload: str, base: str) -> Any:
    try:
        return ask(workload)
    except (ValueError, KeyError):
        return ask(base)
