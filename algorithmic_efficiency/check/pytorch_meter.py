"""What the probe measures under PyTorch."""

import sys
from typing import Any

import numpy as np
import torch

from algorithmic_efficiency.backends.pytorch import sharded


class Meter:
    def __init__(self) -> None:
        compile_for_real = torch.compile

        # The same tracing and the same guards, without minutes in a C++ compiler.
        def trace_only(*arguments: Any, **options: Any) -> Any:
            options |= {"backend": "aot_eager", "mode": None, "options": None}
            return compile_for_real(*arguments, **options)

        torch.compile = trace_only

    def compilations(self) -> int:
        dynamo = sys.modules.get("torch._dynamo.utils")
        return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0

    def are_params(self, params: Any, workload: Any) -> bool:
        return isinstance(params, torch.nn.Module)

    def all_finite(self, params: torch.nn.Module) -> bool:
        return bool(np.isfinite(self.copies(params, False)).all())

    def copies(self, params: torch.nn.Module, is_stacked: bool) -> np.ndarray:
        """Returns all weights in one row."""
        sharded.reshard(params)
        weights = map(sharded.whole, params.parameters())
        return torch.cat([weight.detach().float().flatten() for weight in weights])[None].numpy()
