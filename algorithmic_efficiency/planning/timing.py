"""Timing a submission's real steps on generated data."""

import dataclasses
import os
import time

from algorithmic_efficiency.memory.dry_run import DryRun, context_for, with_overrides
from algorithmic_efficiency.memory.job import Job
from algorithmic_efficiency.training.process import RunProcess

# These may compile.
_UNTIMED_STEPS = 2
# Steps are timed until there are so many, or for so long. 100 include one of Shampoo's slow ones.
_MOST_STEPS, _MOST_S, _FEWEST_STEPS = 100, 20.0, 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Timing:
    """What was measured, on the slowest and on the fullest device."""

    device_name: str
    step_s: float
    # On a CPU, that of the whole process. None where the framework does not say.
    peak_bytes: int | None


def time_steps(job: Job) -> Timing | None:
    """Trains on one batch with the job's first point. Every rank calls it, and one has a result."""
    config = job.config
    with RunProcess(config, os.environ) as process:
        backend = process.start_backend()
        context = context_for(config, job.source, backend, int(config.micro_batches))
        run = DryRun(context, with_overrides(job.points[0], config), decodes=True)
        run.make_model()
        run.make_optimizer()

        def step_s() -> float:
            # In a run, the input threads copy the batch while the step before is computed.
            run.place_next_batch()
            backend.wait_for_device()
            start = time.perf_counter()
            run.step()
            backend.wait_for_device()
            return max(backend.gather(time.perf_counter() - start))

        for _ in range(_UNTIMED_STEPS):
            step_s()
        times = [step_s() for _ in range(_FEWEST_STEPS)]
        while len(times) < _MOST_STEPS and sum(times) < _MOST_S:
            times.append(step_s())
        peaks = backend.gather(backend.peak_memory_bytes())
        timing = Timing(
            device_name=backend.describe()["gpu_model_name"] or backend.device_type,
            step_s=sum(times) / len(times),
            peak_bytes=max(filter(None, peaks), default=None),
        )
        return timing if backend.topology.rank == 0 else None
