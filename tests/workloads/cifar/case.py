import numpy as np

from tests.harness import InMemory
from tests.workloads.image_cases import ResNetCase


class Case(ResNetCase):
    slow = ("cifar-jax",)

    def data(self):
        images = {"images": np.zeros((1, 32, 32, 3), np.uint8), "labels": np.zeros(1, np.uint8)}
        return InMemory(images), self.arrays["input/inputs"]
