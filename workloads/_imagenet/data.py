"""Batches of cropped, mirrored and normalised images."""

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data import draws, pipeline
from algorithmic_efficiency.data.pipeline import Batch, Draw
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.data.test_set import WithTestSet
from algorithmic_efficiency.workload_spec import WorkloadSpec

from . import MEAN, STDDEV, require_libraries

require_libraries()

import cv2  # noqa: E402

from . import crops, decoding, records  # noqa: E402

# For each training image: its window, and then whether it is mirrored.
RANDOM_NUMBERS = crops.RANDOM_NUMBERS + 1


class Pipeline(pipeline.Pipeline):
    has_costly_examples = True

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        # Each image has a thread already.
        cv2.setNumThreads(0)
        self.num_outputs = prepared.info["classes"]
        self.side: int = spec.model.image_side
        holders = dict.fromkeys(SPLITS, prepared)
        if isinstance(prepared, WithTestSet):
            holders["test"] = prepared.test
        self.splits = {
            split: records.Split(holder, split)
            for split, holder in holders.items()
            if split != "test" or "test/labels" in holder.names
        }
        # As long as a row of pixels, since NumPy is slow to broadcast along an axis of three.
        self._scale = np.tile(1 / np.array(STDDEV), (self.side, 1)).astype(np.float32)
        self._shift = np.tile(np.divide(MEAN, STDDEV), (self.side, 1)).astype(np.float32)

    def size(self, split: str) -> int:
        return len(self.splits[split].labels) if split in self.splits else 0

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        windows = crops.central_windows(self.splits[split].headers[indices, :2])
        plans = [(*window, False) for window in windows.tolist()]
        return self._shard(split, indices, plans, shard_size)

    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        uniforms = draws.uniforms(draw.seed, draw.position, len(indices), RANDOM_NUMBERS)
        return self._shard("train", indices, self.random_crops(indices, uniforms), shard_size)

    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.Classification()

    def random_crops(self, indices: np.ndarray, uniforms: np.ndarray) -> list[tuple[int, ...]]:
        """Returns each training image's window, and whether it is mirrored."""
        windows = crops.random_windows(self.splits["train"].headers[indices, :2], uniforms[:, :-1])
        return list(map(tuple, np.hstack([windows, uniforms[:, -1:] < 0.5]).tolist()))

    def cropped(self, split: str, index: int, crop: tuple[int, ...]) -> np.ndarray:
        """Returns the cropped and resized image, as floats from about 0 to 255."""
        top, left, height, width, mirrored = crop
        images = self.splits[split]
        header = decoding.Header(*images.headers[index].tolist())
        pixels = decoding.decode(images.read(index), header, top + height)
        window = pixels[top : top + height, left : left + width]
        return crops.resize(window, self.side, bool(mirrored))

    def normalise(self, pixels: np.ndarray, out: np.ndarray) -> None:
        """Overwrites `pixels` too, which the cache still holds."""
        np.subtract(np.multiply(pixels, self._scale, out=pixels), self._shift, out=out)

    def _shard(
        self, split: str, indices: np.ndarray, plans: list[tuple[int, ...]], shard_size: int
    ) -> Batch:
        count = len(indices)
        inputs = np.empty((shard_size, self.side, self.side, 3), np.float32)
        inputs[count:] = 0

        def fill(row: int) -> None:
            self.normalise(self.cropped(split, indices[row], plans[row]), inputs[row])

        self.workers.each(fill, count)
        targets = np.zeros(shard_size, np.int64)
        targets[:count] = self.splits[split].labels[indices]
        return {"inputs": inputs, "targets": targets, "weights": np.arange(shard_size) < count}
