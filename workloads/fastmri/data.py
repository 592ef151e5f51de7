"""Batches of undersampled slices, each normalised by its own mean and deviation."""

from collections.abc import Iterator

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.metrics.images import Reconstruction

from . import kspace

_CLIP = 6
_BUFFERED_BATCHES = 16


class Pipeline(pipeline.Pipeline):
    num_outputs = 1
    has_costly_examples = True

    def size(self, split: str) -> int:
        return len(self.prepared.array(f"{split}/volume_max"))

    def order(self, seed: int, epoch: int, offset: int) -> Iterator[np.ndarray]:
        """Yields the slices volume by volume through a small shuffle buffer.

        The targets were set with this order.
        """
        size = self.size("train")
        random = np.random.RandomState([seed, epoch])
        buffer, drawn = list(range(min(_BUFFERED_BATCHES * self.batch_size, size))), []
        slots = random.randint(len(buffer), size=size - len(buffer)).tolist()
        for index, slot in enumerate(slots, len(buffer)):
            drawn.append(buffer[slot])
            buffer[slot] = index
        yield np.array([*drawn, *random.permutation(buffer)])[offset:]

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        return self._assemble(split, indices, shard_size, seed=0)

    def assemble_training(
        self, indices: np.ndarray, shard_size: int, draw: pipeline.Draw
    ) -> pipeline.Batch:
        return self._assemble("train", indices, shard_size, draw.seed)

    def _assemble(
        self, split: str, indices: np.ndarray, shard_size: int, seed: int
    ) -> pipeline.Batch:
        array, read_into = self.prepared.array, self.prepared.read_into
        offsets, side = array(f"{split}/row_offsets"), array(f"{split}/targets").shape[1]
        inputs, targets = (np.zeros((shard_size, side, side), np.float32) for _ in range(2))
        mean, std, volume_max = (np.zeros(shard_size, np.float32) for _ in range(3))
        volume_max[: len(indices)] = array(f"{split}/volume_max")[indices]

        def fill(row: int) -> None:
            index = int(indices[row])
            start, stop = offsets[index : index + 2].tolist()
            rows, width = np.empty(stop - start, np.complex64), (stop - start) // side
            read_into(f"{split}/rows", start, rows)
            read_into(f"{split}/targets", index, targets[row : row + 1])
            # A training slice keeps its mask in every epoch, as when the targets were set.
            uniforms = (
                kspace.training_uniforms(seed, index, width)
                if split == "train"
                else kspace.evaluation_uniforms(width)
            )
            inputs[row] = kspace.undersampled_image(rows.reshape(side, width), uniforms)
            mean[row], std[row] = inputs[row].mean(), inputs[row].std()
            for image in (inputs[row], targets[row]):
                image -= mean[row]
                image /= std[row]
                image.clip(-_CLIP, _CLIP, out=image)

        self.workers.each(fill, len(indices))
        return {
            "inputs": inputs,
            "targets": targets,
            "mean": mean,
            "std": std,
            "volume_max": volume_max,
            "weights": np.arange(shard_size) < len(indices),
        }

    def metrics(self, split: str) -> Reconstruction:
        return Reconstruction(self.workers.each)
