"""What the probe measures under JAX."""

from typing import Any

import jax
import numpy as np

_COMPILED = "/jax/core/compile/backend_compile_duration"


class Meter:
    def __init__(self) -> None:
        self._compilations = 0
        jax.monitoring.register_event_duration_secs_listener(self._listen)

    def _listen(self, event: str, duration_secs: float, **_: Any) -> None:
        self._compilations += event == _COMPILED

    def compilations(self) -> int:
        return self._compilations

    def are_params(self, params: Any, workload: Any) -> bool:
        leaves = jax.tree.leaves(params)
        are_arrays = all(isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves)
        return are_arrays and len(leaves) == len(jax.tree.leaves(workload.param_shapes))

    def all_finite(self, params: Any) -> bool:
        return all(np.isfinite(np.array(leaf)).all() for leaf in jax.tree.leaves(params))

    def copies(self, params: Any, is_stacked: bool) -> np.ndarray:
        """Returns a row for each device, with all weights as that device has them."""

        def rows(leaf: Any) -> np.ndarray:
            if is_stacked:
                return np.array(leaf, np.float32).reshape(len(leaf), -1)
            is_replicated = isinstance(leaf, jax.Array) and leaf.is_fully_replicated
            held = [shard.data for shard in leaf.addressable_shards] if is_replicated else [leaf]
            flat = np.stack([np.array(copy, np.float32).ravel() for copy in held])
            return np.broadcast_to(flat, (jax.device_count(), flat.shape[1]))

        return np.concatenate([rows(leaf) for leaf in jax.tree.leaves(params)], axis=1)
