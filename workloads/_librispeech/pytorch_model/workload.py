"""The batch, the CTC loss and the evaluation of a speech model in PyTorch."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch import mesh
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload
from algorithmic_efficiency.data.pipeline import Batch

from .. import BLANK, ctc
from ..workload import SpeechWorkload
from .layers import BatchNorm

Pair = tuple[torch.Tensor, torch.Tensor]


def _with_paddings(values: torch.Tensor, lengths: torch.Tensor) -> Pair:
    positions = torch.arange(values.shape[1], dtype=lengths.dtype, device=values.device)
    return values.float(), (positions >= lengths[:, None]).float()


class PyTorchSpeechWorkload(SpeechWorkload, PyTorchWorkload):
    output_layer = "lin"
    # Takes the configuration and the number of outputs.
    network: type[nn.Module]

    def build_model(self) -> nn.Module:
        model = self.network(self.model_config, self.pipeline.num_outputs)
        if self.backend.sharding.count > 1:
            group = None if self.device_mesh is None else self.device_mesh.get_group(mesh.DATA)
            for layer in model.modules():
                if isinstance(layer, BatchNorm):
                    layer.share_among(group)
        return model

    def place(self, batch: Batch) -> Batch:
        placed = super().place(batch)
        return placed | {name: _with_paddings(*placed[name]) for name in ("inputs", "targets")}

    def loss_fn(
        self,
        label_batch: Pair,
        logits_batch: Pair,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        """Returns the CTC loss. Label smoothing does not apply."""
        (labels, label_paddings), (logits, logit_paddings) = label_batch, logits_batch
        # Not every release has a CTC kernel for Apple's GPUs.
        device = "cpu" if logits.is_mps else logits.device
        losses = functional.ctc_loss(
            logits.float().log_softmax(2).transpose(0, 1).to(device),
            labels.to(device, torch.long),
            (1 - logit_paddings).sum(1).to(device, torch.long),
            (1 - label_paddings).sum(1).to(device, torch.long),
            blank=BLANK,
            reduction="none",
            zero_infinity=True,
        )
        losses = losses.to(logits.device)
        return ctc.loss_result(torch, losses, label_batch, logit_paddings, mask_batch)

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        logits, paddings = outputs = super().eval_outputs(params, model_state, batch)
        losses = self.loss_fn(batch["targets"], outputs)["per_example"]
        return {"loss": losses, "best": (logits.argmax(2), paddings)}
