"""The one evaluation loop. Every example counts once, however the split is cut and shared out."""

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


class Evaluable(Protocol):
    pipeline: Pipeline
    backend: Backend
    num_eval_train_examples: int

    def place(self, batch: Batch) -> Batch: ...

    def for_evaluation(self, params: Any, model_state: Any) -> tuple[Any, Any]: ...

    def eval_outputs(self, params: Any, model_state: Any, batch: Batch) -> Any: ...


class Evaluator:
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
        """`seed` picks the sample of the train split. `before_batch` may raise to give up."""
        self._workload, self._workers, self._before_batch = workload, workers, before_batch
        pipeline, devices = workload.pipeline, workload.backend.sharding.count
        # Only their lengths and slices are taken, as an array of them all may be too large.
        self._examples: dict[str, Any] = {
            split: pipeline.train_sample(seed, workload.num_eval_train_examples)
            if split == "train"
            else range(pipeline.size(split))
            for split in splits
            if pipeline.size(split)
        }
        # One size for all splits, so that the model is compiled once.
        largest = max(map(len, self._examples.values()))
        limit = pipeline.spec.max_eval_shard_size or largest
        self._shard_size = min(math.ceil(min(batch_size, largest) / devices), limit)
        self._cuts: dict[str, list[slice]] = {}

    def __call__(self, params: Any, model_state: Any) -> dict[str, float]:
        """Returns the same `<split>/<metric>` values on every rank."""
        results: dict[str, float] = {}
        params, model_state = self._workload.for_evaluation(params, model_state)
        for split, examples in self._examples.items():
            values = self._evaluate(split, params, model_state)
            if split != "train":
                values["num_examples"] = len(examples)
            results.update({f"{split}/{name}": value for name, value in values.items()})
        return results

    def _indices(self, split: str, cut: slice) -> np.ndarray:
        chosen = self._examples[split][cut]
        return np.arange(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen

    def _cut(self, split: str) -> list[slice]:
        """The split's examples in consecutive shards."""
        if split not in self._cuts:
            pipeline, size, bounds = self._workload.pipeline, self._shard_size, [0]
            while (start := bounds[-1]) < len(self._examples[split]):
                offered = self._indices(split, slice(start, start + size))
                bounds.append(start + pipeline.fit(split, offered, size))
            # Every rank runs the same number of batches, even if its last one is all padding.
            bounds += bounds[-1:] * ((1 - len(bounds)) % self._workload.backend.sharding.count)
            self._cuts[split] = list(itertools.starmap(slice, itertools.pairwise(bounds)))
        return self._cuts[split]

    def _evaluate(self, split: str, params: Any, model_state: Any) -> dict[str, float]:
        workload = self._workload
        pipeline, backend, sharding = workload.pipeline, workload.backend, workload.backend.sharding
        metrics, cuts = pipeline.metrics(split), self._cut(split)

        def assemble(first: int) -> dict[int, Batch]:
            return {
                number: pipeline.assemble(
                    split, self._indices(split, cuts[number]), self._shard_size
                )
                for number in (first + offset for offset in sharding.local)
            }

        collected: dict[int, Rows] = {}
        batches = map_ahead(assemble, range(0, len(cuts), sharding.count), self._workers)
        with contextlib.closing(batches):
            for shards in batches:
                self._before_batch()
                batch = workload.place(streams.as_batch(pipeline, list(shards.values())))
                outputs = backend.to_host(workload.eval_outputs(params, model_state, batch))
                for index, (number, shard) in enumerate(shards.items()):
                    own = _share(outputs, index, len(shards))
                    count = cuts[number].stop - cuts[number].start
                    collected[number] = metrics.collect(own, shard, count)

        for other in backend.gather(collected):
            collected.update(other)
        ordered = [collected[number] for number in range(len(cuts))]

        def finalize() -> dict[str, float]:
            joined = {name: np.concatenate([rows[name] for rows in ordered]) for name in ordered[0]}
            return metrics.finalize(joined)

        return backend.on_first_rank(finalize)


def _share(outputs: Any, index: int, count: int) -> Any:
    return nesting.map_leaves(lambda array, _: np.split(array, count)[index], outputs)
