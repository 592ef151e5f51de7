"""Pads utterances into shards of fixed shape.

On the host, `inputs` and `targets` are pairs of integers and lengths. Each framework's `place`
widens them on the device, to the float32 values and paddings that submissions get, so a quarter of
the bytes are assembled and sent.
"""

from collections.abc import Sequence

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.prepare.subwords import Detokenizer
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.metrics import Metrics
from algorithmic_efficiency.metrics.word_errors import Transcription
from algorithmic_efficiency.workload_spec import WorkloadSpec


class _Sequences:
    """Rows of different lengths. `<split>/<kind>_spans` has the start and length of each."""

    def __init__(self, prepared: Prepared, split: str, kind: str, room: int) -> None:
        self._values = prepared.array(kind)
        self._room, self._dtype = room, np.int16 if kind == "audio" else np.int32
        self.spans = prepared.array(f"{split}/{kind}_spans")

    def padded(self, indices: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
        values = np.zeros((rows, self._room), self._dtype)
        lengths = np.zeros(rows, np.int32)
        for row, (start, length) in enumerate(self.spans[indices].tolist()):
            values[row, :length] = self._values[start : start + length]
            lengths[row] = length
        return values, lengths


class Pipeline(pipeline.Pipeline):
    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self._detokenizer = Detokenizer(prepared)
        self.num_outputs = self._detokenizer.size
        self._audio = self._open("audio", "audio_samples")
        self._labels = self._open("labels", "labels")

    def _open(self, kind: str, option: str) -> dict[str, _Sequences]:
        room = getattr(self.spec.model, option)
        splits = {split: _Sequences(self.prepared, split, kind, room) for split in SPLITS}
        longest = max(int(sequences.spans[:, 1].max()) for sequences in splits.values())
        if longest > room:
            raise InputError(
                f"{option} is {room:,}, but an utterance needs {longest:,}. "
                f"Pass --workload_options={option}={longest}, or more."
            )
        return splits

    def size(self, split: str) -> int:
        return len(self._audio[split].spans)

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        return {
            "inputs": self._audio[split].padded(indices, shard_size),
            "targets": self._labels[split].padded(indices, shard_size),
            "weights": np.arange(shard_size) < len(indices),
        }

    def join(self, shards: Sequence[pipeline.Batch]) -> pipeline.Batch:
        pairs = {
            name: tuple(np.concatenate([shard[name][part] for shard in shards]) for part in (0, 1))
            for name in ("inputs", "targets")
        }
        return {**pairs, "weights": np.concatenate([shard["weights"] for shard in shards])}

    def metrics(self, split: str) -> Metrics:
        return Transcription(self._detokenizer)
