"""The small computations with which `algoeff doctor` tries PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.builds import Build
from algorithmic_efficiency.data.pipeline import Batch


def build() -> Build:
    return Build(
        framework="pytorch",
        version=str(torch.__version__),
        cuda=torch.version.cuda,
        kernels=tuple(torch.cuda.get_arch_list()) if torch.version.cuda else (),
    )


def multiply_on_each_device(device_type: str, matrix: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Returns the name of each visible device, and the matrix's square as computed there."""
    names = {torch.device(device_type): device_type}
    if device_type == "cuda":
        devices = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
        names = {device: torch.cuda.get_device_name(device) for device in devices}
    copies = ((name, torch.from_numpy(matrix).to(device)) for device, name in names.items())
    return [(name, (copy @ copy).numpy(force=True)) for name, copy in copies]


def sum_over_devices(rows: torch.Tensor) -> list[np.ndarray]:
    """Sums a placed array with a row for each device. Returns each local device's copy."""
    torch.distributed.all_reduce(rows)
    return [rows[0].numpy(force=True)]


def training_pass(
    workload: Any, batch: Batch, weights: Callable[[str, tuple[int, ...]], np.ndarray]
) -> tuple[Any, Any, dict[str, Any]]:
    """Returns the outputs, the summed loss and the gradients by name, without dropout."""
    key = np.zeros(2, workload.backend.key_dtype)
    model, _ = workload.init_model_fn(key, 0.0, 0.0)
    named = dict(model.named_parameters())
    with torch.no_grad():
        for name, parameter in named.items():
            parameter.copy_(torch.from_numpy(weights(name, tuple(parameter.shape))))
    outputs, _ = workload.model_fn(model, batch, None, spec.ForwardPassMode.TRAIN, key, False)
    loss = workload.loss_fn(batch["targets"], outputs, batch["weights"])["summed"]
    loss.backward()
    return outputs, loss, {name: p.grad for name, p in named.items() if p.grad is not None}
