"""Estimating a job's memory, and finding the fewest micro-batches with which it fits."""

import contextlib
import dataclasses
import gc
import logging
from collections.abc import Iterator

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.compat import current
from algorithmic_efficiency.config.run import MAX_MICRO_BATCHES
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import user_code
from algorithmic_efficiency.memory.device import SimulatedDevice
from algorithmic_efficiency.memory.dry_run import DryRun, context_for, with_overrides
from algorithmic_efficiency.memory.job import Estimate, Job
from algorithmic_efficiency.rules import search_space
from algorithmic_efficiency.rules.search_space import Point
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.process import garbage_collector_paused

# Many optimizers make their state in the first step, so only the second has all of it.
_STEPS = 2
# Unless more micro-batches leave less than this share of the peak, still more are not tried.
_GAIN = 0.99
# A rate above 0 needs more memory than one of 0, whatever the optimizer.
_RATES = ("dropout_rate", "aux_dropout_rate", "label_smoothing")
# These bring the most demanding step of Shampoo and SOAP forward, to the second.
_SOONER = {"precondition_frequency": 2, "start_preconditioning_step": -1}


def estimate(job: Job) -> Estimate:
    """Returns the estimate for the fewest micro-batches that fit, or else for the best tried.

    Call it once, in a process of its own that has not used the framework yet.
    """
    logging.getLogger("algorithmic_efficiency").setLevel(logging.ERROR)
    with _simulated(job) as device:
        is_auto = job.config.micro_batches == "auto"
        count = 1 if is_auto else int(job.config.micro_batches)
        context = context_for(job.config, job.source, device.backend, count)
        point = _most_demanding_point(job, context, device)
        first = _simulate(job, context, point, device)
        return _search(job, first, point, device) if is_auto else first


@contextlib.contextmanager
def _simulated(job: Job) -> Iterator[SimulatedDevice]:
    user_code.put_working_folder_last()
    device: SimulatedDevice
    with garbage_collector_paused():
        if job.config.framework == "pytorch":
            from algorithmic_efficiency.memory.pytorch_device import PyTorchDevice

            device = PyTorchDevice(job.device_type, job.devices)
        else:
            from algorithmic_efficiency.memory.jax_device import JaxDevice

            device = JaxDevice(job.device_type, job.devices)
    gc.freeze()
    with current.run_of(job.config.framework, device.backend), device.importing():
        yield device


def _search(job: Job, last: Estimate, point: Point | None, device: SimulatedDevice) -> Estimate:
    best, size = last, last.batch_size // device.backend.sharding.count
    for count in range(2, min(size, MAX_MICRO_BATCHES) + 1):
        if last.peak_bytes <= job.limit_bytes or last.state_bytes > job.limit_bytes:
            break
        # At best, everything but the state shrinks in proportion.
        divisible = last.peak_bytes - last.state_bytes
        at_best = last.state_bytes + divisible * last.micro_batches / count
        if size % count or (at_best > job.limit_bytes and count < size):
            continue
        try:
            context = context_for(job.config, job.source, device.backend, count)
            before, last = last, _simulate(job, context, point, device)
        except InputError as error:
            return dataclasses.replace(best, obstacle=str(error))
        best = min(best, last, key=lambda found: found.peak_bytes)
        if before.micro_batches > 1 and last.peak_bytes > _GAIN * before.peak_bytes:
            break
    return best


def _simulate(
    job: Job, context: RunContext, point: Point | None, device: SimulatedDevice
) -> Estimate:
    run, earlier = _start(context, point, device)
    with device.simulating():
        before = device.live_bytes()
        waiting = [run.place_batch() for _ in range(_batches_ahead(job, context))]
        waiting_bytes = device.live_bytes() - before
        for _ in range(_STEPS):
            run.step()
        training, evaluation = device.take_peak_bytes() - earlier, None
        state = device.live_bytes() - waiting_bytes - earlier
        if training <= job.limit_bytes and not job.config.skip_evals:
            run.evaluate()
            evaluation = device.take_peak_bytes() - earlier
        del waiting
    return Estimate(
        batch_size=context.batch_size,
        micro_batches=context.backend.micro_batches,
        training_bytes=training,
        evaluation_bytes=evaluation,
        state_bytes=state,
    )


def _start(context: RunContext, point: Point | None, device: SimulatedDevice) -> tuple[DryRun, int]:
    """Returns a run that is ready for its first step, and the bytes that earlier runs hold."""
    context.backend.forget_compilations()
    gc.collect()
    run = DryRun(context, point, decodes=False)
    with device.simulating():
        earlier = device.live_bytes()
        with device.making_model():
            run.make_model()
        device.watch(run.workload)
        device.take_peak_bytes()
        run.make_optimizer()
    return run, earlier


def _batches_ahead(job: Job, context: RunContext) -> int:
    """Returns how many batches the input threads keep ready on a GPU."""
    places_ahead = type(context.backend).place_ahead is not Backend.place_ahead
    if job.device_type == "cpu" or not (places_ahead and context.pipeline.allows_threads):
        return 0
    threads = 2 if context.pipeline.has_costly_examples else 1
    return 2 * min(
        threads, threads if job.config.input_workers is None else job.config.input_workers
    )


def _most_demanding_point(job: Job, context: RunContext, device: SimulatedDevice) -> Point | None:
    """Returns the point whose optimizer state is the largest, with the highest rates of any."""

    def state_bytes(point: Point | None) -> int:
        _run, earlier = _start(context, point, device)
        return device.live_bytes() - earlier

    points = [with_overrides(point, job.config) for point in job.points]
    kinds = list({_kind(point or {}): point for point in points}.values())
    point = max(kinds, key=state_bytes) if len(kinds) > 1 else kinds[0]
    changes = {
        name: max(values)
        for name in _RATES
        if (values := [p[name] for p in points if p and isinstance(p.get(name), int | float)])
    }
    # Only a submission that is made from our shared step has this.
    if values_at := getattr(context.submission.init_optimizer_state, "values_at", None):
        is_self_tuned = job.config.tuning_ruleset == "self"
        used = values_at(search_space.as_hyperparameters(point, self_tuning=is_self_tuned))
        changes |= {name: value for name, value in _SOONER.items() if name in used}
    return (point or {}) | changes if changes else point


def _kind(point: Point) -> str:
    """Returns the same for points that differ only in numbers on which no array's size depends."""
    return repr(
        sorted(
            (name, None if isinstance(value, float) and value not in (0, 1) else repr(value))
            for name, value in point.items()
            if name not in _RATES
        )
    )
