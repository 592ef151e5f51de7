"""The residual network in Flax. The spec's `model` gives its form."""

from .._resnet.jax_model import Workload

__all__ = ["Workload"]
