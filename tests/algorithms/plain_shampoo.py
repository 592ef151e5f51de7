"""Shampoo a block at a time, in float64: the yardstick for options that have no reference data.

It shares no code with the submissions, and is itself held to the reference trajectories.
"""

import itertools
import math

import numpy as np


def trajectory(init, grads, point, step_hint):
    return {name: _tensor(init[name], grads[name], point, step_hint) for name in init}


def _tensor(init, grads, point, step_hint):
    very_large = max(init.shape, default=1) >= 1_000_000
    limit = 524_288 if very_large else point["max_preconditioner_dim"]
    lengths = [length for length in init.shape if length > 1] or [1]
    shape = lengths[:1]
    for length in lengths[1:]:
        shape[-1:] = [shape[-1] * length] if shape[-1] * length <= limit else [shape[-1], length]
    history = np.empty((len(grads), *shape))
    for corner in itertools.product(*(range(0, length, limit) for length in shape)):
        where = (..., *(slice(start, start + limit) for start in corner))
        weights, block_grads = init.reshape(shape)[where], grads.reshape(history.shape)[where]
        history[where] = list(_block(weights, block_grads, point, step_hint, very_large))
    return history.reshape(grads.shape)


def _rate(point, step_hint, step):
    horizon = point["step_hint_factor"] * step_hint
    warmup = int(point["warmup_factor"] * horizon)
    if step < warmup:
        return point["learning_rate"] * step / warmup
    angle = math.pi * (step - warmup) / max(horizon - warmup, 1) * point["use_cosine_decay"]
    return point["learning_rate"] * (1 + math.cos(angle)) / 2


def _block(weights, grads, point, step_hint, very_large):
    beta1, beta2 = 1 - point["one_minus_beta1"], 1 - point["one_minus_beta2"]
    mu = 1 - point["one_minus_momentum"] if point["use_momentum"] else 0
    grafting = "ADAM" if very_large else point["grafting_type"]
    period = point["precondition_frequency"]
    first = max(point["start_preconditioning_step"], period)
    axes = [] if very_large else range(weights.ndim)
    power = -point["exponent_multiplier"] / (point["inv_root_override"] or 2 * weights.ndim)
    factors, roots = dict.fromkeys(axes, 0), {}
    m = v = b = 0
    for t, g in enumerate(grads.astype(np.float64), 1):
        for axis in axes:
            others = [other for other in axes if other != axis]
            gram = np.tensordot(g, g, (others, others))
            factors[axis] = beta2 * factors[axis] + (1 - beta2) * gram
            if t == first or (t > first and t % period == 0):
                e, q = np.linalg.eigh(factors[axis] / (1 - beta2**t))
                roots[axis] = q @ np.diag((e - min(e.min(), 0) + point["epsilon"]) ** power) @ q.T
        seen = g / (np.linalg.norm(g) + 1e-16) if point["use_normalized_grafting"] else g
        v = v + seen**2 if grafting == "ADAGRAD" else beta2 * v + (1 - beta2) * seen**2
        m = beta1 * m + (1 - beta1) * g
        n = (beta1 * m + (1 - beta1) * g if point["use_nadam"] else m) / (1 - beta1**t)
        d = n
        if grafting not in ("SGD", "NONE"):
            correction = 1 - beta2**t if grafting == "ADAM" else 1
            d = n / (np.sqrt(v / correction) + point["grafting_epsilon"])
        if roots:
            h = n
            for axis, root in roots.items():
                h = np.moveaxis(np.tensordot(root, h, (1, axis)), 0, axis)
            d = h if grafting == "NONE" else h * np.linalg.norm(d) / (np.linalg.norm(h) + 1e-16)
        d = d + point["weight_decay"] * weights
        b = mu * b + (1 - mu) * d
        weights = weights - _rate(point, step_hint, t - 1) * ((1 - mu) * d + mu * b)
        yield weights
