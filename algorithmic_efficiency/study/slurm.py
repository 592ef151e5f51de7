"""Sending a study's trials to Slurm as a job array, through submitit, and following them."""

import getpass
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.study import processes
from algorithmic_efficiency.study.books import Books, Standing
from algorithmic_efficiency.study.design import Job

# Slurm's default MaxArraySize.
_ARRAY_SIZE = 1000
_MAX_TIMEOUTS = 100
_POLL_S = 2, 30
_DEFAULTS = {"job-name": "algoeff-study", "time": "24:00:00", "requeue": True}
# The study sets these, and relies on them.
_OURS = ("array", "output", "error", "signal", "ntasks", "ntasks-per-node", "no-requeue", "wrap")


def sbatch_options(
    given: Sequence[str], framework: str, ranks: int, cores: int | None
) -> dict[str, Any]:
    """From words such as partition=gpu to all that the jobs ask for."""
    require_extra("slurm", "--slurm", "submitit")
    options: dict[str, Any] = dict(_DEFAULTS)
    for word in given:
        name, _, value = word.strip().removeprefix("--").partition("=")
        name = name.replace("_", "-")
        if not re.fullmatch("[a-z][a-z-]+", name) or not value.isprintable() or name in _OURS:
            raise InputError(
                f"--slurm_options has {word!r}. Write sbatch's long options, as in "
                f"partition=gpu,gpus-per-node=4, but none of: {', '.join(_OURS)}."
            )
        options[name] = value or True
    nodes = str(options.setdefault("nodes", 1))
    if not nodes.isdecimal() or not int(nodes) or ranks % int(nodes):
        raise InputError(f"nodes={nodes} does not divide --ranks={ranks}. Change one of them.")
    options["ntasks-per-node"] = ranks // int(nodes) if framework == "pytorch" else 1
    if cores:
        options.setdefault(
            "cpus-per-task", max(1, cores // int(nodes) // options["ntasks-per-node"])
        )
    return options


class _Task:
    """Runs in each of a job's tasks, around that rank of the trial."""

    def __init__(self, job: Job, books: Books, devices: int) -> None:
        self._command, self._key = processes.command(job.config), job.key
        self._study_folder, self._devices = books.study_folder, devices

    def __call__(self) -> None:
        books, is_first = Books(self._study_folder), os.environ["SLURM_PROCID"] == "0"
        with books.log_file(self._key).open("a") as output:
            if is_first:
                print(f"$ {shlex.join(self._command)}", file=output, flush=True)
            variables = {**os.environ, "JAX_NUM_CPU_DEVICES": str(self._devices)}
            child = subprocess.Popen(
                self._command,
                env=variables,
                stdout=output,
                stderr=output,
                # Slurm sends submitit's warning to every process, and it would kill this one.
                preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
            )
        warnings = []

        def pass_on(number: int, _frame: Any) -> None:
            warnings.append(number)
            child.send_signal(signal.SIGUSR1)

        # submitit requeues on this signal. The trial has to save first.
        requeue = signal.signal(signal.SIGUSR2, pass_on)
        status = child.wait()
        if not is_first or status == 0:
            return
        job = _output("scontrol", "show", "job", os.environ["SLURM_JOB_ID"]) or ""
        # In any other state it has been cancelled, or requeued already.
        if "JobState=RUNNING" not in job:
            return
        # Slurm takes a job that ends within its grace time for finished.
        if warnings or re.search(r"PreemptTime=\d", job):
            signal.signal(signal.SIGUSR2, requeue)
            signal.raise_signal(signal.SIGUSR2)
        books.note_exit(self._key, status)

    def checkpoint(self) -> Any:
        """For submitit. The same command resumes the trial."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def submit(
    jobs: Sequence[Job], books: Books, options: dict[str, Any], ranks: int, most: int | None
) -> None:
    import submitit

    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise InputError("--slurm needs sbatch and srun. Run this on a cluster's login node.")
    executor = submitit.SlurmExecutor(books.folder / "slurm", max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(
        additional_parameters=options,
        array_parallelism=most or _ARRAY_SIZE,
        signal_delay_s=300,
        stderr_to_stdout=True,
        # As in the shipped scripts: other ranks get time to say why they end, and some releases of
        # srun do not inherit the cores.
        srun_args=["--wait=60", "--kill-on-bad-exit=0", "--export=ALL"],
        setup=['export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"'],
    )
    devices = ranks // int(options["nodes"])
    for start in range(0, len(jobs), _ARRAY_SIZE):
        chunk = jobs[start : start + _ARRAY_SIZE]
        for job in chunk:
            books.note(job.key, "waiting")
        try:
            sent = executor.submit_array([_Task(job, books, devices) for job in chunk])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"sbatch refused the jobs: {error}\nSee --slurm_options.") from None
        for job, handle in zip(chunk, sent, strict=True):
            books.note(job.key, "queued", slurm_job=handle.job_id)


def queue() -> dict[str, str] | None:
    """The state of each of this user's jobs. None if Slurm does not answer."""
    listing = _output("squeue", "-h", "--array", f"--user={getpass.getuser()}", "--format=%i %T")
    return None if listing is None else dict(line.split() for line in listing.splitlines())


def correct(standing: Standing, live: dict[str, str] | None, books: Books) -> Standing:
    """What has become of a trial that was sent. `live` must be older than `standing`."""
    if standing.state != "queued" or live is None:
        return standing
    job, record = standing.slurm_job, standing.summary
    if job in live:
        state: Any = "running" if live[job] == "RUNNING" else "queued"
        return Standing(state, f"Slurm job {job}", job, record)
    if record is None and not _job_log(books, job).exists():
        return Standing("waiting")
    if record is not None and record.status == "interrupted":
        return Standing("waiting", summary=record)
    return Standing(
        "failed", f"Slurm job {job} ended early; see {_job_log(books, job)}", job, record
    )


def _job_log(books: Books, job: str | None) -> Path:
    return books.folder / "slurm" / f"{job}_0_log.out"


def follow(jobs: Sequence[Job], books: Books, changed: Callable[[Job, Standing], None]) -> None:
    """Returns once none of them is in the queue."""
    last: dict[str, str] = {}
    started = time.monotonic()
    while True:
        live = queue()
        for job in jobs:
            if last.get(job.key, "queued") in ("queued", "running"):
                standing = correct(books.standing(job.key, job.config), live, books)
                if standing.state != last.get(job.key, "queued"):
                    changed(job, standing)
                last[job.key] = standing.state
        if not {"queued", "running"} & set(last.values()):
            return
        # Gentle on the scheduler in a long study, and prompt in a short one.
        time.sleep(min(_POLL_S[0] + (time.monotonic() - started) / 100, _POLL_S[1]))


def _output(*words: str) -> str | None:
    try:
        return subprocess.run(words, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
