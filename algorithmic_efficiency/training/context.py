"""What all trials of one run share: the rules, the data, the backend and the submission."""

import dataclasses
import functools
import logging
import math
import threading
import time
from pathlib import Path
from typing import Any

from algorithmic_efficiency.backends import micro_batches
from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.compat import layout as jax_layouts
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import locate, prefetch, test_set
from algorithmic_efficiency.data.pipeline import Pipeline
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.defined.pipeline import OwnData
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry, submission, workload_file
from algorithmic_efficiency.loading.finding import Source
from algorithmic_efficiency.loading.submission import Submission
from algorithmic_efficiency.results import identity, layout
from algorithmic_efficiency.results.dependencies import CODE_CHANGED
from algorithmic_efficiency.results.identity import Identity
from algorithmic_efficiency.training import hooks
from algorithmic_efficiency.training.provenance import Provenance
from algorithmic_efficiency.training.resolved_rules import ResolvedRules
from algorithmic_efficiency.workload_spec import WorkloadSpec

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunContext:
    config: RunConfig
    rules: ResolvedRules
    backend: Backend
    pipeline: Pipeline
    workload_class: type[BaseWorkload]
    # None under PyTorch.
    jax_layout: str | None
    submission: Submission
    code: Provenance
    # The threads that ran before the submission was imported, and so are not its own.
    older_threads: set[threading.Thread]
    batch_size: int
    eval_batch_size: int
    # The folder that holds the trials.
    folder: Path

    @property
    def unofficial_reason(self) -> str | None:
        reasons = [*self.rules.unofficial_reasons, self.pipeline.prepared.unofficial_reason]
        config, backend = self.config, self.backend
        # A pause empties a GPU's queue, and lets input threads and other ranks get ahead for free.
        if config.diagnostics_every and (
            backend.device_type != "cpu" or config.input_workers or backend.topology.world_size > 1
        ):
            reasons.append("--diagnostics_every pauses the clock while other work goes on")
        return "; ".join(filter(None, reasons)) or None

    @functools.cached_property
    def identity(self) -> Identity:
        """What the trials in one folder must share, and a resumed trial with its first launch."""
        config, data_hash = self.config, self.pipeline.prepared.content_hash
        return {
            "workload": self.rules.spec.name,
            "framework": config.framework,
            "submission_hash": self.submission.source_hash,
            **identity.of_data(data_hash, config.workload_options, self.batch_size),
            **identity.of_task(self.rules.spec, self.rules.goal, config.eval_splits),
            "skip_evals": config.skip_evals,
            "steps": config.steps,
            "tuning_ruleset": config.tuning_ruleset,
            "hparams": list(config.hparams),
            "benchmark_version": self.rules.version.name,
            "jax_layout": self.jax_layout,
            "compilation_cache": bool(config.compilation_cache) and config.framework == "jax",
            "torch_compile": self.backend.compiles(self.rules.spec),
            "precision": self.rules.precision,
            "micro_batches": str(self.backend.micro_batches),
            "ranks": self.backend.topology.world_size,
            "devices": self.backend.device_count,
            "device": self.backend.device_type,
        }

    def input_workers(self) -> int:
        """Returns how many threads may make batches. All ranks must call this together."""
        own = prefetch.own_cores()
        share = prefetch.default_workers(own, self.backend.gather(own))
        if not self.pipeline.allows_threads:
            return 0
        if self.config.input_workers is not None:
            return self.config.input_workers
        # On a CPU, a thread would only take time from the step.
        return 0 if self.backend.device_type == "cpu" else share

    def metadata(self, workload: BaseWorkload) -> dict[str, Any]:
        """Returns the run's part of meta_data_<N>.json."""
        properties = {
            **dataclasses.asdict(workload.model_config),
            **{k: v for k, v in vars(workload).items() if isinstance(v, int | float | str | None)},
            "budget_steps": workload.goal.budget_steps,
            "eval_period_steps": workload.goal.eval_period_steps,
        }
        return {
            **{f"workload.{k}": v for k, v in sorted(properties.items()) if not k.startswith("_")},
            "benchmark_version": self.rules.version.name,
            "tuning_ruleset": self.config.tuning_ruleset,
            "official": self.unofficial_reason is None,
            "unofficial_reason": self.unofficial_reason,
            "framework": self.config.framework,
            "jax_layout": self.jax_layout,
            "device": self.backend.device_type,
            "world_size": self.backend.topology.world_size,
            "device_count": self.backend.device_count,
            "batch_size": self.batch_size,
            "micro_batches": self.backend.micro_batches,
            "precision": self.backend.precision,
            "eval_batch_size": self.eval_batch_size,
            "submission_hash": self.submission.source_hash,
            **self.code.describe_repository(),
            "data_hash": self.pipeline.prepared.content_hash,
            **self.backend.describe(),
        }


def open_data(config: RunConfig, spec: WorkloadSpec) -> Prepared:
    """Opens the workload's data, with its separate test set if the run evaluates one."""
    if spec.defined_at:
        registry.check_framework(spec, config.framework)
        return OwnData(workload_file.description(spec.defined_at).data_hash)
    preparer = registry.workload_module(spec, "prepare")
    data_dir = Path(config.data_dir).expanduser()
    prepared = locate.open_data(spec, preparer, data_dir, vars(config))
    if "test" not in config.eval_splits or config.skip_evals:
        return prepared
    return test_set.attach(spec, preparer, prepared, data_dir, config.imagenet_v2_data_dir)


def make_context(
    config: RunConfig,
    rules: ResolvedRules,
    prepared: Prepared,
    source: Source,
    code: Provenance,
    backend: Backend,
) -> RunContext:
    """Imports the submission and the model, and checks that they suit the devices."""
    spec = rules.spec
    _warn_if_calibrated_otherwise(config, rules, prepared)
    backend.set_precision(rules.precision or rules.version.precision(config.framework))
    if config.append_timestamp:
        stamp = backend.gather(time.strftime(layout.TIMESTAMP_FORMAT))[0]
        config = dataclasses.replace(config, experiment_name=config.experiment_name + stamp)

    older_threads = set(threading.enumerate())
    functions = hooks.wrap("load_submission", submission.load)(source)
    expected_hash = config.submission_hash
    if expected_hash and not identity.same_submission(expected_hash, functions.source_hash):
        raise InputError(
            f"{CODE_CHANGED}: the source hash of {source} was {expected_hash}, and is now "
            f"{functions.source_hash}. Restore the earlier file."
        )
    if (stages := functions.pipeline_stages(spec)) > 1:
        backend.divide_into_stages(stages)
    batch_size = functions.batch_size(spec)
    if config.batch_size is None and (warning := describe_ignored_batch_size(functions, spec)):
        _log.warning("%s", warning)
    _check_divisible("batch_size", batch_size, backend)
    if eval_batch_size := config.eval_batch_size or functions.eval_batch_size(spec):
        _check_divisible("eval_batch_size", eval_batch_size, backend)

    jax_layout = jax_layouts.choose(config.framework, config.jax_layout, functions.jax_layout)
    pipeline = registry.workload_module(spec, "data").Pipeline(spec, prepared)
    backend.micro_batches = int(config.micro_batches)
    check_micro_batches(backend.micro_batches, batch_size // backend.sharding.count, stages)
    if backend.micro_batches > 1:
        micro_batches.check_pipeline(pipeline)
    workload_class = registry.workload_module(spec, f"{config.framework}_model").Workload
    pipeline, workload_class = jax_layouts.adapt(
        jax_layout, backend, pipeline, backend.adapt(workload_class)
    )
    return RunContext(
        config=config,
        rules=rules,
        backend=backend,
        pipeline=pipeline,
        workload_class=workload_class,
        jax_layout=jax_layout,
        submission=functions,
        code=code,
        older_threads=older_threads,
        batch_size=batch_size,
        eval_batch_size=eval_batch_size or spec.eval_batch_size,
        folder=layout.workload_folder(config, spec.name),
    )


def describe_ignored_batch_size(functions: Submission, spec: WorkloadSpec) -> str | None:
    """Returns a warning if the workload does not use the batch size that the submission chose."""
    if (wanted := functions.ignored_batch_size(spec)) is None:
        return None
    return (
        f"{spec.name} has its own batch size of {spec.batch_size}, and ignores the {wanted} from "
        f"get_batch_size. To use that, pass --batch_size={wanted}."
    )


def _warn_if_calibrated_otherwise(config: RunConfig, rules: ResolvedRules, data: Prepared) -> None:
    """A calibrated target says little about other data, or about a model of another size."""
    now = identity.of_data(data.content_hash, config.workload_options, config.batch_size)
    then = {key: rules.calibration.get(key, value) for key, value in now.items()}
    if changes := identity.describe_changes(then, now):
        _log.warning("%s was calibrated with other settings:%s", config.workload_targets, changes)


def check_micro_batches(count: int, size: int, stages: int) -> None:
    """Raises InputError unless a device's batch of `size` can run in `count` micro-batches."""
    if stages > 1 and count > 1:
        raise InputError(
            "A submission with pipeline stages calls the layers itself, so --micro_batches cannot "
            "divide its batches. Drop the flag, and divide them in the submission."
        )
    if size % count:
        fitting = min((n for n in range(count, size + 1) if size % n == 0), default=size)
        raise InputError(
            f"--micro_batches={count} does not divide a device's batch of {size}. Pass a number "
            f"that does, such as --micro_batches={fitting}."
        )


def _check_divisible(flag: str, size: int, backend: Backend) -> None:
    devices = backend.sharding.count
    if size % devices:
        raise InputError(
            f"The {flag.replace('_', ' ')} {size} is not divisible by the {devices} devices. Pass "
            f"a multiple, such as --{flag}={math.ceil(size / devices) * devices}, or use a "
            "number of devices that divides it."
        )
