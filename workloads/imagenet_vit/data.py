"""ImageNet's batches, with RandAugment and mixup in training."""

import numpy as np

from algorithmic_efficiency.data import draws
from algorithmic_efficiency.data.pipeline import Batch, Draw

# First, as it names the extra that the other imports need.
from .._imagenet import data as imagenet

# isort: split
import cv2

from . import randaugment

_MIXUP_ALPHA = 0.2
_RANDOM_NUMBERS = imagenet.RANDOM_NUMBERS + randaugment.RANDOM_NUMBERS


class Pipeline(imagenet.Pipeline):
    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        """Mixes each example with the one before it in the global batch, which is a ring.

        So a shard makes one image more than it holds, and no device needs another's.
        """
        batch = np.concatenate(draw.batch)
        before = (draw.position - draw.batch_position - 1) % len(batch)
        indices = np.concatenate([batch[before : before + 1], indices])
        uniforms = np.vstack(
            [
                draws.uniforms(draw.seed, draw.batch_position + before, 1, _RANDOM_NUMBERS),
                draws.uniforms(draw.seed, draw.position, shard_size, _RANDOM_NUMBERS),
            ]
        )
        images = self._augmented(indices, uniforms)
        random = np.random.RandomState([draw.seed, *divmod(draw.batch_position, 1 << 32)])
        share = random.beta(_MIXUP_ALPHA, _MIXUP_ALPHA)
        inputs = np.empty((shard_size, self.side, self.side, 3), np.float32)

        def mix(row: int) -> None:
            own, other = images[row + 1], images[row]
            mixed = cv2.addWeighted(own, share, other, 1 - share, 0, dtype=cv2.CV_32F)
            self.normalise(mixed, inputs[row])

        self.workers.each(mix, shard_size)
        rows, labels = np.arange(shard_size), self.splits["train"].labels[indices]
        targets = np.zeros((shard_size, self.num_outputs), np.float32)
        targets[rows, labels[1:]] = share
        targets[rows, labels[:-1]] += 1 - share
        return {"inputs": inputs, "targets": targets, "weights": np.ones(shard_size, bool)}

    def _augmented(self, indices: np.ndarray, uniforms: np.ndarray) -> dict[int, np.ndarray]:
        operations = list(randaugment.OPERATIONS[self.spec.model.randaugment].values())
        crops = self.random_crops(indices, uniforms[:, : imagenet.RANDOM_NUMBERS])
        choices = uniforms[:, imagenet.RANDOM_NUMBERS :].tolist()
        images = {}

        def augment(row: int) -> None:
            pixels = self.cropped("train", indices[row], crops[row])
            image = pixels.clip(0, 255, out=pixels).astype(np.uint8)
            images[row] = randaugment.apply(image, operations, choices[row])

        self.workers.each(augment, len(indices))
        return images
