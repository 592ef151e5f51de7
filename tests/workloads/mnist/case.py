import numpy as np

from tests.harness import InMemory
from tests.workloads import reference


class Case(reference.Case):
    def data(self):
        images = {"images": np.zeros((1, 28, 28), np.uint8), "labels": np.zeros(1, np.uint8)}
        return InMemory(images), self.arrays["input/inputs"]
