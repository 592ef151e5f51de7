"""A PyTorch workload that computes in bfloat16, and keeps weights, logits and losses in float32."""

from typing import Any

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload


class Bfloat16(PyTorchWorkload):
    """A mixin, which must precede the workload's own class among the bases."""

    def model_fn(self, *args: Any, **kwargs: Any) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        with torch.autocast(self.backend.device_type, torch.bfloat16):
            logits, model_state = super().model_fn(*args, **kwargs)
        return nesting.map_leaves(_widened, logits), model_state


def _widened(output: Any, _path: str) -> Any:
    return output.float() if getattr(output, "dtype", None) == torch.bfloat16 else output
