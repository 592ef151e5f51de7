"""Restores functions that JAX has removed, for a submission whose source uses them."""

import functools
import logging
import sys
from typing import Any

from algorithmic_efficiency.compat import current
from algorithmic_efficiency.compat.sources import Source

# These moved to jax.tree_util.
_TREE_FUNCTIONS = ("map", "leaves", "flatten", "unflatten", "structure", "transpose")
_CLIP_KEYWORDS = {"a_min": "min", "a_max": "max"}

_log = logging.getLogger(__name__)


def restore_for(source: Source) -> None:
    """Adds to JAX the removed functions and keywords that this file uses."""
    moved = [f"tree_{verb}" for verb in _TREE_FUNCTIONS if f"jax.tree_{verb}" in source.names]
    renamed = [old for old in _CLIP_KEYWORDS if f"jax.numpy.clip({old}=)" in source.names]
    # A file may serve both frameworks, and a PyTorch run should not import JAX because of that.
    if not (moved or renamed) or (current.framework == "pytorch" and "jax" not in sys.modules):
        return
    import jax
    import jax.numpy as jnp

    for name in moved:
        if name not in vars(jax):
            setattr(jax, name, getattr(jax.tree_util, name))
            _report(f"jax.{name}", source)
    if renamed and not hasattr(jnp.clip, "takes_old_keywords"):
        jnp.clip = _with_old_keywords(jnp.clip)
        _report("a_min and a_max of jax.numpy.clip", source)


def _with_old_keywords(clip: Any) -> Any:
    @functools.wraps(clip)
    def old_clip(*arguments: Any, **keywords: Any) -> Any:
        return clip(*arguments, **{_CLIP_KEYWORDS.get(k, k): v for k, v in keywords.items()})

    vars(old_clip)["takes_old_keywords"] = True
    return old_clip


def _report(what: str, source: Source) -> None:
    _log.info("Restored %s, which %s uses and JAX has removed.", what, source.path.name)
