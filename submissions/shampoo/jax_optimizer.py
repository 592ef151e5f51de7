"""Shampoo's update in JAX, on a batch of equal blocks at a time."""

import functools
import logging
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency.submissions._shared import jax_division
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, Tree
from algorithmic_efficiency.submissions._shared.schedules import Schedule

from .jax_layout import Layout
from .settings import DTYPE_NAMES, NORM_EPSILON, ShampooSettings

# Not `__name__`, which depends on how the folder is imported.
_log = logging.getLogger("algorithmic_efficiency.submissions.shampoo")

# A GPU's default, TF32, would lose the small eigenvalues, which matter most.
_matmul = functools.partial(jnp.matmul, precision="highest")

# The count of failed decompositions, which every device has.
_COUNTER = jax_division.Stack(1, is_divided=False)


class _Scalars(NamedTuple):
    rate: float
    correction1: float
    correction2: float
    refreshes: bool
    has_roots: bool


def shampoo(settings: ShampooSettings, schedule: Schedule) -> Optimizer:
    def scalars(global_step: int) -> _Scalars:
        t = global_step + 1
        return _Scalars(
            settings.learning_rate * schedule(global_step),
            *settings.corrections(t),
            refreshes=settings.refreshes_roots(t),
            has_roots=t >= settings.first_refresh,
        )

    def init(params: Tree) -> Tree:
        layout = Layout(params, settings.max_preconditioner_dim)
        batches = zip(layout.pack(params), layout.preconditioned, strict=True)
        states = [_new_state(settings, *batch) for batch in batches]
        return {
            "batches": list(map(jax_division.Stack.place, layout.stacks, states)),
            "roots_kept": _COUNTER.place(jnp.zeros((), jnp.int32)),
        }

    def update(params: Tree, grads: Tree, state: Tree, scalars: _Scalars) -> tuple[Tree, Tree]:
        layout = Layout(params, settings.max_preconditioner_dim)
        divided = jax_division.on_each_device(
            functools.partial(update_own, layout), [_COUNTER, *layout.stacks]
        )
        states = [state["roots_kept"], *state["batches"]]
        params, (roots_kept, *batches) = divided(params, grads, states, scalars)
        return params, {"batches": batches, "roots_kept": roots_kept}

    def update_own(
        layout: Layout, params: Tree, grads: Tree, states: list[Tree], scalars: _Scalars
    ) -> tuple[Tree, list[Tree]]:
        """Computes the directions of this device's blocks, and applies those of all devices."""

        def own_blocks(tree: Tree) -> list[jax.Array]:
            return list(map(jax_division.Stack.own_part, layout.stacks, layout.pack(tree)))

        grads, roots_kept = own_blocks(grads), states[0]
        # The functions below replace the entries of these copies.
        batches = [dict(batch) for batch in states[1:]]
        for batch, grad in zip(batches, grads, strict=True):
            _update_factors(settings, batch, grad)
        factors, roots = ([batch[part] for batch in batches] for part in ("factors", "roots"))

        def refresh() -> tuple[Tree, jax.Array]:
            new, kept = _refreshed(settings, scalars.correction2, factors, roots)
            return new, roots_kept + sum(map(jax_division.Stack.total, layout.stacks, kept))

        # With a loop of zero or one iterations, XLA would hoist the decompositions into every step.
        roots, roots_kept = jax.lax.cond(scalars.refreshes, refresh, lambda: (roots, roots_kept))

        directions = []
        for index, (batch, weights) in enumerate(zip(batches, own_blocks(params), strict=True)):
            batch["roots"], grad = roots[index], grads[index]
            direction = _direction(settings, scalars, batch, grad) + settings.weight_decay * weights
            if settings.use_momentum:
                batch["momentum"] = _mix(batch["momentum"], direction, settings.one_minus_momentum)
                direction = _mix(batch["momentum"], direction, settings.one_minus_momentum)
            directions.append(layout.stacks[index].gather(direction))

        def update_leaf(param: jax.Array, direction: jax.Array) -> jax.Array:
            if settings.communicate_params:
                return _round_as_communicated(settings, param - scalars.rate * direction)
            return param + _round_as_communicated(settings, -scalars.rate * direction)

        params = jax.tree.map(update_leaf, params, layout.unpack(directions))
        return params, [roots_kept, *batches]

    return Optimizer(init, update, scalars, report=_report, shards_state=jax.device_count() > 1)


def _report(state: Tree) -> None:
    if kept := int(state["roots_kept"]):
        _log.warning("Shampoo could not decompose %d factors, and kept their last roots.", kept)
        state["roots_kept"] *= 0


def _new_state(settings: ShampooSettings, weights: jax.Array, preconditioned: bool) -> Tree:
    state: Tree = {name: jnp.zeros_like(weights) for name in settings.buffers(preconditioned)}
    count, *block_shape = weights.shape
    lengths = block_shape if preconditioned else []
    state["factors"] = [jnp.zeros((count, length, length)) for length in lengths]
    state["roots"] = [jnp.tile(jnp.eye(length), (count, 1, 1)) for length in lengths]
    return state


def _mix(old: jax.Array, new: jax.Array, weight: float) -> jax.Array:
    return (1 - weight) * old + weight * new


def _norms(batch: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.sum(batch * batch, tuple(range(1, batch.ndim)), keepdims=True))


def _round_as_communicated(settings: ShampooSettings, values: jax.Array) -> jax.Array:
    """Rounds to `communication_dtype`. JAX sends float32, but must match the PyTorch version."""
    dtype = DTYPE_NAMES[settings.communication_dtype]
    if dtype == "float32":
        return values
    # The barrier stops XLA from dropping the two casts.
    return jax.lax.optimization_barrier(values.astype(dtype)).astype(values.dtype)


def _direction(
    settings: ShampooSettings, scalars: _Scalars, state: Tree, grad: jax.Array
) -> jax.Array:
    """Returns the update direction, before weight decay and momentum."""
    grafting = settings.grafting(preconditioned=bool(state["roots"]))
    filtered = grad
    if "m" in state:
        filtered = state["m"] = _mix(state["m"], grad, settings.one_minus_beta1)
        if settings.use_nadam:
            filtered = _mix(filtered, grad, settings.one_minus_beta1)
        filtered /= scalars.correction1

    graft = filtered
    if "v" in state:
        scaled = grad / (_norms(grad) + NORM_EPSILON) if settings.use_normalized_grafting else grad
        if grafting == "ADAGRAD":
            state["v"] += scaled * scaled
        else:
            state["v"] = _mix(state["v"], scaled * scaled, settings.one_minus_beta2)
        v = state["v"] / scalars.correction2 if grafting == "ADAM" else state["v"]
        graft = filtered / (jnp.sqrt(v) + settings.grafting_epsilon)
    if not state["roots"]:
        return graft

    shampoo = filtered
    # Each product moves the axis it has used to the end, so they finish in order.
    for root in state["roots"]:
        shampoo = _matmul(shampoo.reshape(*root.shape[:2], -1).mT, root)
    shampoo = shampoo.reshape(graft.shape)
    if grafting != "NONE":
        shampoo *= _norms(graft) / (_norms(shampoo) + NORM_EPSILON)
    return jnp.where(scalars.has_roots, shampoo, graft)


def _update_factors(settings: ShampooSettings, state: Tree, grad: jax.Array) -> None:
    factors = []
    for axis, factor in enumerate(state["factors"], 1):
        rows = jnp.moveaxis(grad, axis, 1).reshape(*factor.shape[:2], -1)
        factors.append(_mix(factor, _matmul(rows, rows.mT), settings.one_minus_beta2))
    state["factors"] = factors


def _refreshed(
    settings: ShampooSettings, correction: float, factors: Tree, roots: Tree
) -> tuple[Tree, list[jax.Array]]:
    """Returns the new inverse roots, by batch and axis, and how many of each batch failed."""
    # One loop for each size of matrix, wherever it occurs, keeps the compilation short.
    by_size: dict[int, list[tuple[int, int]]] = {}
    for batch, axes in enumerate(factors):
        for axis, factor in enumerate(axes):
            by_size.setdefault(factor.shape[-1], []).append((batch, axis))
    roots, kept = [list(axes) for axes in roots], [jnp.int32(0)] * len(roots)
    for places in by_size.values():
        stacks = [factors[batch][axis] for batch, axis in places]
        counts = [len(stack) for stack in stacks]
        exponents = [settings.exponent(len(factors[batch])) for batch, _ in places]
        # A matrix at a time, since the workspace for all at once would outgrow the model.
        new, failed = jax.lax.map(
            lambda pair: _root(pair[0] / correction, pair[1], settings.epsilon),
            (jnp.concatenate(stacks), np.repeat(np.array(exponents, np.float32), counts)),
        )
        old = jnp.concatenate([roots[batch][axis] for batch, axis in places])
        parts = jax.lax.split(jnp.where(failed[:, None, None], old, new), counts)
        failures = jax.lax.split(failed, counts)
        for (batch, axis), part, has_failed in zip(places, parts, failures, strict=True):
            roots[batch][axis] = part
            kept[batch] += has_failed.sum()
    return roots, kept


def _root(matrix: jax.Array, exponent: jax.Array, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """Returns the power and whether the decomposition failed. Divergence gives a root of NaN."""
    finite = jnp.isfinite(matrix).all()
    # An iterative solver may never terminate on NaN.
    matrix = jnp.where(finite, matrix, 0)

    def in_float64() -> tuple[jax.Array, jax.Array]:
        with jax.enable_x64(True):
            values, vectors = _eigh(matrix.astype(jnp.float64))
            return values.astype(matrix.dtype), vectors.astype(matrix.dtype)

    # Where PyTorch's eigh raises an error, this one returns NaN.
    first_try = _eigh(matrix)
    values, vectors = jax.lax.cond(jnp.isnan(first_try[0][0]), in_float64, lambda: first_try)
    # The values are in ascending order.
    powers = (values - jnp.minimum(values[0], 0) + epsilon) ** exponent
    root = _matmul(vectors * jnp.where(finite, powers, jnp.nan), vectors.T)
    return root, finite & jnp.isnan(values[0])


def _eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    vectors, values = jax.lax.linalg.eigh(matrix, symmetrize_input=False)
    return values, vectors
