"""vit_laptop in PyTorch."""

from algorithmic_efficiency.backends.pytorch.workload import PyTorchClassifier
from algorithmic_efficiency.workloads._laptop.layers import Network
from algorithmic_efficiency.workloads._laptop.pytorch_model import LaptopWorkload

from . import network


class Workload(LaptopWorkload, PyTorchClassifier):
    def network(self) -> Network:
        return network.build(self.model_config)
