"""The residual network in PyTorch. The spec's `model` gives its form."""

from .._resnet.pytorch_model import Workload

__all__ = ["Workload"]
