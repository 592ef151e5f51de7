"""One launch: checks everything that can be checked, then runs its trials one after another."""

import atexit
import contextlib
import dataclasses
import functools
import gc
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.compat import current, layout
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import locate, test_set
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.distributed import topology
from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.distributed.watchdog import Watchdog
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.loading import registry, submission
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.rules import search_space, seeds
from algorithmic_efficiency.training import display, goal_file
from algorithmic_efficiency.training.context import Plan
from algorithmic_efficiency.training.experiment import Experiment
from algorithmic_efficiency.training.trial import Trial
from algorithmic_efficiency.workload_spec import WorkloadSpec

# A launch's trials by number, with their hyperparameters.
Points = dict[int, search_space.Point | None]

_log = logging.getLogger(__name__)


def run(config: RunConfig) -> None:
    place = topology.detect(os.environ)
    _speak(place.rank == 0)
    check_installed(config)
    # Spares the process a search for garbage among all the framework's objects as it ends.
    atexit.register(gc.freeze)

    @functools.cache
    def start_backend() -> Backend:
        with _without_collector():
            return registry.backend_module(config.framework).start(config, place)

    # Ranks meet before anything can go wrong on one of them, so that the others hear of it.
    watchdog = Watchdog(start_backend()) if place.world_size > 1 else None
    interruption = None
    try:
        _run_trials(*_make_plan(config, start_backend, is_alone=watchdog is None), watchdog)
    except Interrupted as stop:
        interruption = stop
    except BaseException as error:
        if watchdog is not None:
            watchdog.fail(error)
        raise
    if watchdog is not None:
        watchdog.finish()
    start_backend().close()
    if interruption:
        raise interruption


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Importing a framework makes a million objects and no garbage. So does its first optimizer."""
    gc.disable()
    try:
        yield
    finally:
        # Straight to the oldest generation, or the next collection would go through them all.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def _speak(yes: bool) -> None:
    for logger in ("algorithmic_efficiency", "absl"):
        logging.getLogger(logger).setLevel(logging.INFO if yes else logging.ERROR)


def _make_plan(
    config: RunConfig, start_backend: Callable[[], Backend], is_alone: bool
) -> tuple[Plan, Points]:
    # The checks that need no framework come first, so that a typing mistake costs no wait.
    rules = goal_file.resolve(config)
    # From here on, a workload that was given by its path goes by its name.
    config = dataclasses.replace(config, workload=rules.spec.name)
    source, bundled_space = submission.locate(config.submission_path, config.framework)
    points = _choose_points(config, bundled_space)
    if is_alone and not config.append_timestamp:
        Experiment(config, list(points)).check_is_free()
    spec = rules.spec
    prepared = open_data(config, spec)
    goal_file.warn_if_calibrated_otherwise(config, prepared.content_hash)

    backend = start_backend()
    backend.allow_tf32(rules.version.allows_tf32)
    current.enter(config.framework, backend)
    if config.append_timestamp:
        stamp = backend.gather(time.strftime("-%Y-%m-%d-%H-%M-%S"))[0]
        config = dataclasses.replace(config, experiment_name=config.experiment_name + stamp)
    functions = submission.load(source)
    if config.submission_hash not in (None, functions.source_hash):
        raise InputError(
            f"{source} has changed: its source hash was {config.submission_hash}, and is now "
            f"{functions.source_hash}. Restore the earlier file."
        )
    if (stages := functions.pipeline_stages(spec)) > 1:
        backend.divide_into_stages(stages)
    _speak(backend.reports)
    chosen_eval_batch_size = config.eval_batch_size or functions.eval_batch_size(spec)
    jax_layout = layout.choose(config.framework, config.jax_layout, functions.jax_layout)
    pipeline, workload_class = layout.adapt(
        jax_layout,
        backend,
        registry.workload_module(spec, "data").Pipeline(spec, prepared),
        registry.workload_module(spec, f"{config.framework}_model").Workload,
    )
    plan = Plan(
        config=config,
        conditions=rules,
        backend=backend,
        pipeline=pipeline,
        workload_class=workload_class,
        jax_layout=jax_layout,
        submission=functions,
        batch_size=functions.batch_size(spec),
        eval_batch_size=chosen_eval_batch_size or spec.eval_batch_size,
    )
    _check_divides("batch_size", plan.batch_size, backend)
    if chosen_eval_batch_size:
        _check_divides("eval_batch_size", chosen_eval_batch_size, backend)
    _check_ranks_agree({**plan.identity, "the search space": points}, backend)
    return plan, points


def open_data(config: RunConfig, spec: WorkloadSpec) -> Prepared:
    preparer, data_dir = (
        registry.workload_module(spec, "prepare"),
        Path(config.data_dir).expanduser(),
    )
    prepared = locate.open_data(spec, preparer, data_dir, vars(config))
    if "test" not in config.eval_splits or config.skip_evals:
        return prepared
    return test_set.attach(spec, preparer, prepared, data_dir, config.imagenet_v2_data_dir)


def _check_ranks_agree(facts: dict[str, Any], backend: Backend) -> None:
    """Nodes may each have their own copy of the data or the code."""
    first = backend.gather(facts)[0]
    for name, value in facts.items():
        if value != first[name]:
            raise InputError(
                f"The ranks disagree: {name} is {first[name]} on rank 0, and {value} on rank "
                f"{backend.topology.rank}. Give every node the same files and flags."
            )


def _choose_points(config: RunConfig, bundled_space: Path | None) -> Points:
    points: list[search_space.Point | None]
    if config.tuning_ruleset == "self":
        if config.tuning_search_space:
            raise InputError(
                "--tuning_ruleset=self allows no search space. "
                "Drop --tuning_search_space, or pass --tuning_ruleset=external."
            )
        if config.num_tuning_trials > 1:
            _log.warning("Self-tuning has one trial. --num_tuning_trials is ignored.")
        points = [None]
    elif space := config.tuning_search_space or bundled_space:
        points = [*search_space.read_points(Path(space).expanduser(), config.num_tuning_trials)]
    else:
        raise InputError(
            "--tuning_ruleset=external needs a search space. "
            "Pass --tuning_search_space=FILE.json, or --tuning_ruleset=self."
        )
    numbered = list(enumerate(points, 1))[config.hparam_start_index : config.hparam_end_index]
    if not numbered:
        raise InputError(
            f"--hparam_start_index={config.hparam_start_index} and --hparam_end_index="
            f"{config.hparam_end_index} select none of the {len(points)} trials. They count from "
            "0 and leave the end out. Change them, or raise --num_tuning_trials."
        )
    return dict(numbered)


def check_installed(config: RunConfig) -> None:
    framework = config.framework
    require_extra(framework, f"--framework={framework}", *registry.FRAMEWORKS[framework])
    if config.use_wandb:
        require_extra("wandb", "--use_wandb", "wandb")
    if config.capture_jax_trace and framework != "jax":
        _log.warning("--capture_jax_trace is ignored: the framework is %s.", framework)


def _check_divides(flag: str, size: int, backend: Backend) -> None:
    devices = backend.sharding.count
    if size % devices:
        raise InputError(
            f"The {flag.replace('_', ' ')} {size} is not divisible by the {devices} devices. Pass "
            f"a multiple, such as --{flag}={math.ceil(size / devices) * devices}, or use a "
            "number of devices that divides it."
        )


def _run_trials(plan: Plan, points: Points, watchdog: Watchdog | None) -> None:
    config, backend = plan.config, plan.backend
    experiment = Experiment(config, list(points))

    def survey() -> tuple[dict[int, Summary], int]:
        experiment.check_is_free()
        if config.resume_last_run and not config.overwrite:
            experiment.claim()
        earlier = experiment.survey(plan.identity)
        # Without --rng_seed, trials that join an experiment take the seed that it was given.
        known = [config.rng_seed, *(summary.rng_seed for summary in earlier.values())]
        return earlier, next((seed for seed in known if seed is not None), seeds.draw_seed())

    summaries: list[Summary] = []
    stop = StopRequest()
    try:
        earlier, seed = backend.on_first_rank(survey)
        _log.info("%s", display.describe_run(plan))
        for number, point in points.items():
            fresh = Summary(
                trial=number, rng_seed=seed, hyperparameters=point, identity=plan.identity
            )
            summary = earlier.get(number, fresh)
            if summary.hyperparameters != point:
                _log.warning("Trial %d keeps the hyperparameters that it began with.", number)
            if summary.is_finished(config):
                _log.info("Trial %d has already finished.", number)
                summaries.append(summary)
                continue
            if signal_number := max(backend.gather(stop.signal_number)):
                raise Interrupted(signal_number)
            if summaries:
                backend.forget_compilations()
                gc.collect()
            _log.info("Trial %d, from --rng_seed=%d.", number, summary.rng_seed)
            with _without_collector():
                trial = Trial(plan, summary, experiment.trial_folder(number))
            # Only now, so that a submission that rejects its point has cost no earlier result.
            backend.on_first_rank(experiment.claim)
            summaries.append(summary)
            if watchdog is not None:
                watchdog.on_failure = trial.fail
            # Otherwise the collector would go through the libraries' objects on the clock.
            gc.freeze()
            try:
                with stop.listening(second_ctrl_c_aborts=backend.topology.world_size == 1):
                    trial.run(stop)
            finally:
                gc.unfreeze()
            if watchdog is not None:
                watchdog.on_failure = None
            del trial
    finally:
        experiment.release()
        if summaries and backend.reports:
            print(display.describe_results(plan, summaries), flush=True)
