"""Each command's options as a dataclass, which owns their defaults, help and validation."""

from algorithmic_efficiency.config.run import EVAL_SPLITS, FRAMEWORKS, JAX_LAYOUTS, RunConfig

__all__ = ["EVAL_SPLITS", "FRAMEWORKS", "JAX_LAYOUTS", "RunConfig"]
