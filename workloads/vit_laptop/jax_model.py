"""vit_laptop in JAX."""

from algorithmic_efficiency.backends.jax.workload import JaxClassifier
from algorithmic_efficiency.workloads._laptop.jax_model import LaptopWorkload
from algorithmic_efficiency.workloads._laptop.layers import Network

from . import network


class Workload(LaptopWorkload, JaxClassifier):
    def network(self) -> Network:
        return network.build(self.model_config)
