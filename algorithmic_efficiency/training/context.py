"""Everything that the trials of one launch have in common, checked and ready."""

import dataclasses
from typing import Any

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import prefetch
from algorithmic_efficiency.data.pipeline import Pipeline
from algorithmic_efficiency.loading.submission import Submission
from algorithmic_efficiency.training.conditions import Conditions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    config: RunConfig
    conditions: Conditions
    backend: Backend
    pipeline: Pipeline
    workload_class: type[BaseWorkload]
    # None under PyTorch.
    jax_layout: str | None
    submission: Submission
    batch_size: int
    eval_batch_size: int

    @property
    def unofficial_reason(self) -> str | None:
        reasons = (*self.conditions.departures, self.pipeline.prepared.unofficial_reason)
        return "; ".join(filter(None, reasons)) or None

    @property
    def identity(self) -> dict[str, Any]:
        """What trials must share to stand in one folder, and a resumed one with its start."""
        config, goal = self.config, self.conditions.goal
        return {
            "the workload": config.workload,
            "the workload's source hash": self.conditions.spec.source_hash,
            "the framework": config.framework,
            "the submission's source hash": self.submission.source_hash,
            "the data's content hash": self.pipeline.prepared.content_hash[:16],
            "the JAX layout": self.jax_layout,
            "the ruleset": config.tuning_ruleset,
            "the benchmark version": self.conditions.version.name,
            "the validation target": goal.validation_target,
            "the step hint": goal.step_hint,
            "the batch size": self.batch_size,
            "the number of ranks": self.backend.topology.world_size,
            "the number of devices": self.backend.device_count,
            "the device": self.backend.device_type,
            "--workload_options": sorted(config.workload_options),
            "--eval_period_steps": goal.eval_period_steps,
            "--eval_splits": list(config.eval_splits),
            "--skip_evals": config.skip_evals,
        }

    def input_workers(self) -> int:
        """All ranks must call this together."""
        own = prefetch.own_cores()
        share = prefetch.default_workers(own, self.backend.gather(own))
        if self.config.input_workers is not None:
            return self.config.input_workers
        # On a CPU, a thread would only take time from the step.
        return 0 if self.backend.device_type == "cpu" else share

    def describe(self, workload: BaseWorkload) -> dict[str, Any]:
        """The run's part of the metadata."""
        properties = {
            **dataclasses.asdict(workload.model_config),
            **{k: v for k, v in vars(workload).items() if isinstance(v, int | float | str | None)},
            "budget_steps": workload.goal.budget_steps,
            "eval_period_steps": workload.goal.eval_period_steps,
        }
        return {
            **{f"workload.{k}": v for k, v in sorted(properties.items()) if not k.startswith("_")},
            "benchmark_version": self.conditions.version.name,
            "tuning_ruleset": self.config.tuning_ruleset,
            "official": self.unofficial_reason is None,
            "unofficial_reason": self.unofficial_reason,
            "framework": self.config.framework,
            "jax_layout": self.jax_layout,
            "device": self.backend.device_type,
            "world_size": self.backend.topology.world_size,
            "device_count": self.backend.device_count,
            "batch_size": self.batch_size,
            "eval_batch_size": self.eval_batch_size,
            "submission_hash": self.submission.source_hash,
            "data_hash": self.pipeline.prepared.content_hash,
            **self.backend.describe(),
        }
