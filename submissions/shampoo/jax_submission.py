"""Shampoo in JAX. The devices divide the blocks of each shape among them."""

from algorithmic_efficiency.submissions._shared.jax_training import define

from .jax_optimizer import shampoo
from .settings import SELF_TUNING
from .settings import get_starting_point as get_starting_point

define(globals(), SELF_TUNING, shampoo)
