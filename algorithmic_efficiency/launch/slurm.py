"""Sending trials to Slurm as a job array, through submitit."""

import getpass
import os
import pickle
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io import processes
from algorithmic_efficiency.launch import tasks
from algorithmic_efficiency.launch.local import Job
from algorithmic_efficiency.results.layout import TrialPath

# Slurm's default MaxArraySize.
_ARRAY_SIZE = 1000
_MAX_TIMEOUTS = 100
_DEFAULTS = {"job-name": "algoeff-study", "time": "24:00:00", "requeue": True}
# The study sets these, and relies on them.
_OURS = ("array", "output", "error", "signal", "ntasks", "ntasks-per-node", "no-requeue", "wrap")
# For the threads that decode and augment examples. The batch scripts in slurm/ ask for as many.
_CPUS_PER_GPU = 8


def sbatch_options(
    given: Sequence[str], framework: str, ranks: int, cores: int | None, device: str
) -> dict[str, Any]:
    """Returns all of the jobs' sbatch options: ours, and the user's, such as partition=gpu."""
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
    # srun is always told the CPUs of a task, and Slurm refuses that together with cpus-per-gpu.
    per_gpu = str(options.pop("cpus-per-gpu", ""))
    if per_gpu and (not per_gpu.isdecimal() or not int(per_gpu)):
        raise InputError(f"--slurm_options has cpus-per-gpu={per_gpu}. Give a number above 0.")
    if per_gpu and (cores or "cpus-per-task" in options):
        other = "--cores_per_trial" if cores else "cpus-per-task"
        raise InputError(f"cpus-per-gpu and {other} both set the trials' CPUs. Drop one.")
    uses_gpus = device == "cuda" or (device == "auto" and _asks_for_gpus(options))
    cores = cores or ranks * int(per_gpu or (_CPUS_PER_GPU if uses_gpus else 1))
    options.setdefault("cpus-per-task", max(1, cores // int(nodes) // options["ntasks-per-node"]))
    return options


def _asks_for_gpus(options: dict[str, Any]) -> bool:
    """Recognises gpus=a100:4, gpus-per-node=4, gres=gpu:4 and their like, but no count of 0."""
    requests = [
        request
        for name, value in options.items()
        for request in str(value).split(",")
        if name.startswith("gpus")
        or (name.startswith(("gres", "tres-per")) and re.match(r"(gres[/:])?gpu\b", request))
    ]
    return any(re.split("[:=]", request)[-1] != "0" for request in requests)


class _SlurmTask:
    """Runs in each of a Slurm job's tasks, and starts that rank of the trial."""

    def __init__(
        self, job: Job, devices: int, on_failure: Callable[[TrialPath, int], None]
    ) -> None:
        self._job, self._devices, self._on_failure = job, devices, on_failure

    def __call__(self) -> None:
        if is_first := os.environ["SLURM_PROCID"] == "0":
            self._job.write_command()
        with self._job.output.open("a") as output:
            child = subprocess.Popen(
                processes.python_command(tasks.run_task_from_stdin),
                env={**os.environ, "JAX_NUM_CPU_DEVICES": str(self._devices)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                # Slurm sends submitit's warning to every process, and it would kill this one.
                preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
            )
        assert child.stdin is not None
        with child.stdin:
            pickle.dump(self._job.task, child.stdin)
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
        self._on_failure(self._job.trial, status)

    def checkpoint(self) -> Any:
        """Tells submitit what to requeue. The same task resumes the trial."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def submit(
    jobs: Sequence[Job],
    records_folder: Path,
    options: dict[str, Any],
    *,
    ranks: int,
    at_once: int | None,
    on_failure: Callable[[TrialPath, int], None],
) -> Iterator[tuple[Job, str]]:
    """Sends the jobs, and yields each with its Slurm job id.

    Args:
        jobs: The trials.
        records_folder: Slurm's own files go into a subfolder of this.
        options: The result of `sbatch_options`.
        ranks: Devices for each trial.
        at_once: The most jobs of an array that may run at once.
        on_failure: Called on the cluster's node with a trial and its exit status, so it is pickled.
    """
    import submitit

    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise InputError("--slurm needs sbatch and srun. Run this on a cluster's login node.")
    executor = submitit.SlurmExecutor(records_folder / "slurm", max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(
        # submitit writes a --job-name of its own after the additional ones.
        job_name=options["job-name"],
        additional_parameters={k: v for k, v in options.items() if k != "job-name"},
        array_parallelism=at_once or _ARRAY_SIZE,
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
        try:
            sent = executor.submit_array([_SlurmTask(job, devices, on_failure) for job in chunk])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"sbatch refused the jobs: {error}\nEach task asks for {options['cpus-per-task']} "
                "CPU(s). See --slurm_options and --cores_per_trial."
            ) from None
        for job, handle in zip(chunk, sent, strict=True):
            yield job, handle.job_id


def queue() -> dict[str, str] | None:
    """Returns the state of each of this user's jobs, or None if Slurm does not answer."""
    listing = _output("squeue", "-h", "--array", f"--user={getpass.getuser()}", "--format=%i %T")
    return None if listing is None else dict(line.split() for line in listing.splitlines())


def job_log(records_folder: Path, job_id: str | None) -> Path:
    """Returns the file in which Slurm itself says what happened to a job."""
    return records_folder / "slurm" / f"{job_id}_0_log.out"


def _output(*words: str) -> str | None:
    try:
        return subprocess.run(words, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
