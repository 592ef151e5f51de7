"""The status of a study's trials: their records, corrected for what has ended without saying so."""

import time
from collections.abc import Callable, Mapping

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.launch import slurm
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.study.store import State, StudyStore, TrialStatus

# Slurm is asked often in a short study, and seldom in a long one.
_SHORTEST_POLL_S, _LONGEST_POLL_S = 2, 30
_ON_SLURM = ("queued", "running")

Statuses = dict[TrialPath, TrialStatus]


def read(
    store: StudyStore, configs: Mapping[TrialPath, RunConfig | None], *, holds_lock: bool = False
) -> Statuses:
    """Returns the status of each trial. If the caller holds the study's lock, none is running."""
    queue = slurm.queue() if store.read().settings.get("slurm") else None
    found = {}
    for path, config in configs.items():
        status = store.status(path, config)
        if status.state == "running" and (holds_lock or not store.is_running(path)):
            status = TrialStatus("waiting", summary=status.summary)
        found[path] = _as_slurm_sees_it(status, queue, store)
    return found


def follow_slurm(
    store: StudyStore,
    configs: Mapping[TrialPath, RunConfig],
    on_change: Callable[[TrialPath, TrialStatus], None],
) -> None:
    """Returns once none of these trials is in Slurm's queue any more."""
    states: dict[TrialPath, State] = dict.fromkeys(configs, "queued")
    started = time.monotonic()
    while True:
        queue = slurm.queue()
        for path in [path for path, state in states.items() if state in _ON_SLURM]:
            status = _as_slurm_sees_it(store.status(path, configs[path]), queue, store)
            if status.state != states[path]:
                on_change(path, status)
            states[path] = status.state
        if not any(state in _ON_SLURM for state in states.values()):
            return
        time.sleep(min(_SHORTEST_POLL_S + (time.monotonic() - started) / 100, _LONGEST_POLL_S))


def _as_slurm_sees_it(
    status: TrialStatus, queue: Mapping[str, str] | None, store: StudyStore
) -> TrialStatus:
    """Returns what has become of a queued trial. `queue` must have been read before `status`."""
    if status.state != "queued" or queue is None:
        return status
    job, summary = status.slurm_job, status.summary
    if job is not None and job in queue:
        state: State = "running" if queue[job] == "RUNNING" else "queued"
        return TrialStatus(state, f"Slurm job {job}", job, summary)
    log = slurm.job_log(store.folder, job)
    if summary is None and not log.exists():
        return TrialStatus("waiting")
    if summary is not None and summary.status == "interrupted":
        return TrialStatus("waiting", summary=summary)
    return TrialStatus("failed", f"Slurm job {job} ended early; see {log}", job, summary)
