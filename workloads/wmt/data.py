"""Sentence pairs as rows of fixed length: several to a row for training, one for evaluation."""

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.prepare import subwords
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.metrics import Metrics, text
from algorithmic_efficiency.workload_spec import WorkloadSpec

SIDES = ("inputs", "targets")


class _Split:
    """The pairs whose sides both fit in a row."""

    def __init__(self, prepared: Prepared, split: str, max_length: int) -> None:
        self.ids = [prepared.array(f"{split}/{side}") for side in SIDES]
        lengths = prepared.array(f"{split}/lengths")
        fits = (lengths <= max_length).all(axis=1)
        self.starts = (lengths.cumsum(axis=0, dtype=np.int64) - lengths)[fits]
        self.lengths = lengths[fits]


class Pipeline(pipeline.Pipeline):
    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self._width = spec.model.max_length
        self._splits = {split: _Split(prepared, split, self._width) for split in SPLITS}
        self.detokenize = subwords.Detokenizer(prepared)
        self.num_outputs = self.detokenize.size
        for split in SPLITS:
            if not self.size(split):
                raise InputError(f"No {split} pair fits in max_length={self._width}. Raise it.")

    def size(self, split: str) -> int:
        return len(self._splits[split].lengths)

    def capacity(self, shard_size: int) -> int:
        return shard_size * self._width

    def _first_of_rows(self, indices: np.ndarray, rows: int, position: int) -> list[int]:
        """Returns where in `indices` each packed row begins, and where the last one ends.

        A row takes pairs in order while both sides fit. The benchmark packs the stream in groups of
        as many pairs as a row has positions, so the end of a group closes the row too.
        """
        width, all_lengths = self._width, self._splits["train"].lengths
        firsts: list[int] = []
        start = 0
        while start < len(indices):
            end = start + width - (position + start) % width
            source_room = target_room = 0
            for at, (source, target) in enumerate(all_lengths[indices[start:end]].tolist(), start):
                if source > source_room or target > target_room:
                    firsts.append(at)
                    if len(firsts) > rows:
                        return firsts
                    source_room = target_room = width
                source_room -= source
                target_room -= target
            start = end
        return [*firsts, len(indices)]

    def fit_training(self, indices: np.ndarray, shard_size: int, position: int) -> int:
        return self._first_of_rows(indices, shard_size, position)[-1]

    def assemble_training(
        self, indices: np.ndarray, shard_size: int, draw: pipeline.Draw
    ) -> pipeline.Batch:
        firsts = np.array(self._first_of_rows(indices, shard_size, draw.position))
        return self._rows("train", indices, firsts, shard_size)

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        shard = self._rows(split, indices, np.arange(len(indices) + 1), shard_size)
        return {name: shard[name] for name in (*SIDES, "weights")}

    def _rows(
        self, split: str, indices: np.ndarray, firsts: np.ndarray, shard_size: int
    ) -> pipeline.Batch:
        data, shard = self._splits[split], {}
        row = np.arange(len(firsts) - 1).repeat(np.diff(firsts))
        segment = np.arange(len(indices)) - firsts[row] + 1
        for column, side in enumerate(SIDES):
            lengths = data.lengths[indices, column].astype(np.int64)
            before = lengths.cumsum() - lengths
            positions = np.arange(lengths.sum()) - before.repeat(lengths)
            cells = positions + (row * self._width + before - before[firsts[row]]).repeat(lengths)
            ids = data.ids[column][positions + data.starts[indices, column].repeat(lengths)]
            fields = {"": ids, "_position": positions, "_segmentation": segment.repeat(lengths)}
            for suffix, values in fields.items():
                shard[side + suffix] = np.zeros((shard_size, self._width), np.int64)
                shard[side + suffix].put(cells, values)
        # The unknown piece has the id of padding, and is masked with it.
        return {**shard, "weights": shard["targets"] > 0}

    def metrics(self, split: str) -> Metrics:
        return text.Translation(self.detokenize, subwords.EOS)
