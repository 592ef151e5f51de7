"""A trial's steps and evaluation on one batch, without its data, its loop or its files."""

import dataclasses
import time
import types
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import streams
from algorithmic_efficiency.data.pipeline import Batch
from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.loading.finding import Source
from algorithmic_efficiency.loading.tracking import Tracker
from algorithmic_efficiency.memory import generated
from algorithmic_efficiency.rules import search_space, seeds
from algorithmic_efficiency.rules.search_space import Point
from algorithmic_efficiency.training import resolved_rules
from algorithmic_efficiency.training.context import RunContext, make_context, open_data
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.provenance import Provenance
from algorithmic_efficiency.training.submission_calls import SubmissionCalls, TrainingState


def context_for(config: RunConfig, source: Source, backend: Backend, count: int) -> RunContext:
    """Returns the context of a run with `count` micro-batches, on generated data if it is large."""
    config = dataclasses.replace(config, micro_batches=str(count), append_timestamp=False)
    registry.import_here(config.workload)
    rules = resolved_rules.resolve(config)
    generate = None if rules.spec.source_hash else generated.DATASETS.get(rules.spec.dataset)
    data: Any = generate() if generate else open_data(config, rules.spec)
    return make_context(config, rules, data, source, Provenance(Tracker(), None), backend)


def with_overrides(point: Point | None, config: RunConfig) -> Point | None:
    """Returns the point with the values of --hparams."""
    return (point or {}) | config.overrides if config.hparams else point


class _IdleWorkers(Workers):
    """They decode nothing, which leaves a batch with its shapes and without its values."""

    def each(self, function: Callable[[int], object], rows: int) -> None:
        pass


class _SameBatch:
    """An input queue that moves the same batch to the device again and again."""

    batches_drawn = 0

    def __init__(self, place: Callable[[], Any]) -> None:
        self._place = place
        self.ready: list[Any] = []

    def __iter__(self) -> "_SameBatch":
        return self

    def __next__(self) -> Any:
        self.batches_drawn += 1
        return self.ready.pop() if self.ready else self._place()


class DryRun:
    """Call `make_model`, `make_optimizer`, and then the other methods in any order.

    Args:
        context: The result of `context_for`.
        point: The hyperparameters.
        decodes: Whether images get their values, which a simulated device does not need.
    """

    def __init__(self, context: RunContext, point: Point | None, *, decodes: bool) -> None:
        self._context, self._point, backend = context, point, context.backend
        self._key = seeds.key(0, seeds.Purpose.MODEL, backend.key_dtype)
        self.workload = context.workload_class(context.pipeline, context.rules.goal, backend)
        self.workload.pipeline.workers = Workers() if decodes else _IdleWorkers()
        self.workload.pipeline.batch_size = context.batch_size
        queue = streams.InputQueue(
            context.pipeline,
            seed=0,
            batch_size=context.batch_size,
            sharding=backend.training_sharding,
            place=lambda batch: batch,
        )
        self._training_batch, self._evaluation_batch = next(queue), self._make_evaluation_batch()
        queue.close()

    def _make_evaluation_batch(self) -> Batch:
        context, pipeline = self._context, self.workload.pipeline
        size = Evaluator(
            self.workload, batch_size=context.eval_batch_size, splits=context.config.eval_splits
        ).shard_size
        offered = np.arange(min(size, pipeline.size("validation")))
        indices = offered[: pipeline.fit("validation", offered, size)]
        shard = pipeline.assemble("validation", indices, size)
        return streams.as_batch(pipeline, [shard] * len(context.backend.sharding.local))

    def make_model(self) -> None:
        point, version = self._point or {}, self._context.rules.version
        rates = point.get("dropout_rate"), point.get("aux_dropout_rate", version.aux_dropout_rate)
        self._state = TrainingState(None, *self.workload.init_model_fn(self._key, *rates))

    def make_optimizer(self) -> None:
        context, state = self._context, self._state
        is_self_tuned = context.config.tuning_ruleset == "self"
        hyperparameters = search_space.as_hyperparameters(self._point, self_tuning=is_self_tuned)
        state.optimizer_state = context.submission.init_optimizer_state(
            self.workload, state.params, state.model_state, hyperparameters, self._key
        )
        context.backend.release_replicas(state.params)
        self._queue = _SameBatch(self.place_batch)
        clock: Any = types.SimpleNamespace(time_of_day=time.time(), end_of_last_evaluation=0.0)
        self._calls = SubmissionCalls(
            *(context.submission, self.workload, hyperparameters, state),
            queue=cast(streams.InputQueue, self._queue),
            progress=Progress(),
            clock=clock,
            seed=0,
        )
        self._calls.share_progress()

    def place_batch(self) -> Any:
        """Returns a new copy of the training batch on the devices."""
        return self.workload.place(self._training_batch)

    def place_next_batch(self) -> None:
        """Spares the next step the copying of its batch."""
        self._queue.ready.append(self.place_batch())

    def step(self) -> None:
        self._calls.step()

    def evaluate(self) -> None:
        """Calls `prepare_for_eval`, and evaluates one batch."""
        self._calls.prepare_for_eval()
        workload, state = self.workload, self._state
        model = workload.for_evaluation(state.params, state.model_state)
        with workload.backend.evaluating(*model) as (params, model_state):
            workload.eval_outputs(params, model_state, workload.place(self._evaluation_batch))
