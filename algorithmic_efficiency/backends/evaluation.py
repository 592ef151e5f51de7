"""The evaluation loop. Every example counts once, whatever the batch size and the devices."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.data import streams
from algorithmic_efficiency.data.pipeline import Batch, Pipeline
from algorithmic_efficiency.data.prefetch import map_ahead
from algorithmic_efficiency.metrics import Rows
from algorithmic_efficiency.workload_spec import WorkloadSpec


class Evaluable(Protocol):
    """The part of a workload that evaluation uses."""

    pipeline: Pipeline
    backend: Backend
    num_eval_train_examples: int

    def place(self, batch: Batch) -> Batch: ...

    def for_evaluation(self, params: Any, model_state: Any) -> tuple[Any, Any]: ...

    def eval_outputs(self, params: Any, model_state: Any, batch: Batch) -> Any: ...


def shard_size(spec: WorkloadSpec, batch_size: int, backend: Backend) -> int:
    """Returns how many examples a device evaluates at once: those of one micro-batch."""
    size = math.ceil(batch_size / backend.training_sharding.count)
    return min(size, spec.max_eval_shard_size or size)


class Evaluator:
    """Computes a workload's metrics on its splits.

    Args:
        workload: The workload to evaluate.
        batch_size: The most examples to evaluate at once, over all devices.
        splits: The splits to evaluate. Empty ones are skipped.
        seed: Chooses the sample of the train split.
        workers: The number of threads that make batches ahead.
        before_batch: Called before each batch. It may raise to stop the evaluation.
    """

    def __init__(
        self,
        workload: Evaluable,
        *,
        batch_size: int,
        splits: Sequence[str],
        seed: int = 0,
        workers: int = 0,
        before_batch: Callable[[], None] = lambda: None,
    ) -> None:
        self._workload, self._workers, self._before_batch = workload, workers, before_batch
        pipeline = workload.pipeline
        # Each split's example indices. A range, where an array of them might be too large.
        self._examples: dict[str, Any] = {
            split: pipeline.train_sample(seed, workload.num_eval_train_examples)
            if split == "train"
            else range(pipeline.size(split))
            for split in splits
            if pipeline.size(split)
        }
        # One size for all splits, so that the model is compiled once.
        largest = max(map(len, self._examples.values()))
        self.shard_size = shard_size(pipeline.spec, min(batch_size, largest), workload.backend)
        self._shards_by_split: dict[str, list[slice]] = {}

    def __call__(self, params: Any, model_state: Any) -> dict[str, float]:
        """Returns the same `<split>/<metric>` values on every rank."""
        results: dict[str, float] = {}
        model = self._workload.for_evaluation(params, model_state)
        with self._workload.backend.evaluating(*model) as whole:
            for split, examples in self._examples.items():
                values = self._evaluate(split, *whole)
                if split != "train":
                    values["num_examples"] = len(examples)
                results.update({f"{split}/{name}": value for name, value in values.items()})
        return results

    def _indices(self, split: str, shard: slice) -> np.ndarray:
        chosen = self._examples[split][shard]
        return np.arange(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen

    def _shards(self, split: str) -> list[slice]:
        """Returns the consecutive shards into which the split's examples are divided."""
        if split not in self._shards_by_split:
            pipeline, size, bounds = self._workload.pipeline, self.shard_size, [0]
            while (start := bounds[-1]) < len(self._examples[split]):
                offered = self._indices(split, slice(start, start + size))
                bounds.append(start + pipeline.fit(split, offered, size))
            # Every rank runs the same number of batches, even if its last one is all padding.
            bounds += bounds[-1:] * ((1 - len(bounds)) % self._workload.backend.sharding.count)
            self._shards_by_split[split] = list(
                itertools.starmap(slice, itertools.pairwise(bounds))
            )
        return self._shards_by_split[split]

    def _evaluate(self, split: str, params: Any, model_state: Any) -> dict[str, float]:
        workload = self._workload
        pipeline, backend, sharding = workload.pipeline, workload.backend, workload.backend.sharding
        metrics, slices = pipeline.metrics(split), self._shards(split)

        def assemble(first: int) -> dict[int, Batch]:
            return {
                number: pipeline.assemble(
                    split, self._indices(split, slices[number]), self.shard_size
                )
                for number in (first + offset for offset in sharding.local)
            }

        collected: dict[int, Rows] = {}
        batches = map_ahead(assemble, range(0, len(slices), sharding.count), self._workers)
        with contextlib.closing(batches):
            for shards in batches:
                self._before_batch()
                batch = workload.place(streams.as_batch(pipeline, list(shards.values())))
                outputs = backend.to_host(workload.eval_outputs(params, model_state, batch))
                for index, (number, shard) in enumerate(shards.items()):
                    own = _shard_of(outputs, index, len(shards))
                    count = slices[number].stop - slices[number].start
                    collected[number] = metrics.collect(own, shard, count)

        for other in backend.gather(collected):
            collected.update(other)
        ordered = [collected[number] for number in range(len(slices))]

        def finalize() -> dict[str, float]:
            joined = {name: np.concatenate([rows[name] for rows in ordered]) for name in ordered[0]}
            return metrics.finalize(joined)

        return backend.on_first_rank(finalize)


def _shard_of(outputs: Any, index: int, count: int) -> Any:
    """Returns one of `count` equal parts of each array, along the batch axis."""
    return nesting.map_leaves(lambda array, _: np.split(array, count)[index], outputs)
