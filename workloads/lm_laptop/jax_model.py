"""lm_laptop in JAX."""

from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.data.pipeline import Batch
from algorithmic_efficiency.workloads._laptop.jax_model import LaptopWorkload
from algorithmic_efficiency.workloads._laptop.layers import Network
from algorithmic_efficiency.workloads._tokens.jax_model import TokenWorkload

from . import network


class Workload(LaptopWorkload, TokenWorkload):
    def network(self) -> Network:
        return network.build(self.model_config)

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        logits = super().eval_outputs(params, model_state, batch)
        return {"loss": self.loss_fn(batch["targets"], logits)["per_example"]}
