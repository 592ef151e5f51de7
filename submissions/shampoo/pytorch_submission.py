"""Distributed Shampoo in PyTorch."""

from algorithmic_efficiency.submissions._shared.pytorch_training import define

from .pytorch_optimizer import Shampoo
from .settings import SELF_TUNING
from .settings import get_starting_point as get_starting_point

define(globals(), SELF_TUNING, lambda model, settings: Shampoo(model.parameters(), settings))
