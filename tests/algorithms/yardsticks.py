"""Another version of each algorithm: a library's, or else its equations in float64 NumPy.

Each takes initial weights, gradients, a point and the step hint, and returns the weights after each
step. None shares code with the submissions, the schedules included.
"""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tests.algorithms import plain_shampoo
from tests.algorithms.driver import stacked


def cosine(h, step_hint):
    warmup_steps = int(h.warmup_factor * step_hint)
    return optax.warmup_cosine_decay_schedule(0, h.learning_rate, warmup_steps, step_hint)


def linear(h, step_hint):
    warmup_steps = int(h.warmup_factor * step_hint)
    decay_steps = int((step_hint - warmup_steps) * h.decay_steps_factor)
    rise = optax.linear_schedule(0, h.learning_rate, warmup_steps)
    fall = optax.linear_schedule(h.learning_rate, h.end_factor * h.learning_rate, decay_steps)
    return optax.join_schedules([rise, fall], [warmup_steps])


def follow(transformation, init, grads, seen=lambda state, params: params):
    def step(carried, grad):
        updates, state = transformation.update(grad, carried[1], carried[0])
        params = optax.apply_updates(carried[0], updates)
        return (params, state), seen(state, params)

    return jax.jit(lambda init: jax.lax.scan(step, (init, transformation.init(init)), grads)[1])(
        init
    )


def _from_optax(make):
    def trajectory(init, grads, point, step_hint):
        h = types.SimpleNamespace(**point, beta1=1 - point["one_minus_beta1"])
        rate = (linear if "end_factor" in point else cosine)(h, step_hint)
        return follow(make(rate, h), init, grads)

    return trajectory


@_from_optax
def adamw(rate, h):
    return optax.adamw(rate, h.beta1, h.beta2, weight_decay=h.weight_decay)


@_from_optax
def heavy_ball(rate, h):
    return optax.chain(optax.add_decayed_weights(h.weight_decay), optax.sgd(rate, h.beta1))


@_from_optax
def nesterov(rate, h):
    return optax.chain(optax.add_decayed_weights(h.weight_decay), optax.sgd(rate, h.beta1, True))


@_from_optax
def lion(rate, h):
    return optax.lion(rate, h.beta1, h.beta2, weight_decay=h.weight_decay)


@_from_optax
def lamb(rate, h):
    return optax.lamb(rate, h.beta1, h.beta2, eps=1e-8, weight_decay=h.weight_decay)


@_from_optax
def ademamix(rate, h):
    def beta3(count):
        u = (count + 1) / h.beta3_warmup_steps
        first, last = (np.log(0.5) / np.log(beta + 1e-8) - 1 for beta in (h.beta1, h.beta3))
        return jnp.where(u < 1, 0.5 ** (1 / ((1 - u) * first + u * last + 1)), h.beta3)

    ramp = optax.linear_schedule(0, h.alpha, h.alpha_warmup_steps)
    return optax.contrib.ademamix(
        rate, h.beta1, h.beta2, beta3, lambda count: ramp(count + 1), weight_decay=h.weight_decay
    )


@_from_optax
def adafactor(rate, h):
    """optax factors the two longest axes, so it is the same only where those are the last two."""

    def decay(count, _):
        return 0.99 * (1 - 0.99**count) / (1 - 0.99 ** (count + 1))

    return optax.chain(
        optax.scale_by_factored_rms(min_dim_size_to_factor=1, decay_rate_fn=decay),
        optax.clip_by_block_rms(1),
        optax.scale_by_schedule(rate),
        optax.ema(h.beta1, debias=False),
        optax.add_decayed_weights(lambda count: h.weight_decay * rate(count)),
        optax.scale(-1),
    )


def _tensor_by_tensor(steps):
    """`steps(weights, grads, h, step_hint)` yields one tensor's weights after each step."""

    def trajectory(init, grads, point, step_hint):
        h = types.SimpleNamespace(**point, beta1=1 - point["one_minus_beta1"])
        return {
            name: np.stack(list(steps(init[name], grads[name].astype(np.float64), h, step_hint)))
            for name in init
        }

    return trajectory


def _learning_rates(h, step_hint, grads):
    return np.asarray(cosine(h, step_hint)(np.arange(len(grads))))


def _nadamw(weights, grads, h, step_hint):
    m = v = 0
    for t, (g, rate) in enumerate(zip(grads, _learning_rates(h, step_hint, grads), strict=True), 1):
        m = h.beta1 * m + (1 - h.beta1) * g
        v = h.beta2 * v + (1 - h.beta2) * g**2
        nesterov = (h.beta1 * m + (1 - h.beta1) * g) / (1 - h.beta1**t)
        u = nesterov / (np.sqrt(v / (1 - h.beta2**t)) + 1e-8)
        weights = weights - rate * (u + h.weight_decay * weights)
        yield weights


nadamw = _tensor_by_tensor(_nadamw)


@_tensor_by_tensor
def muon(weights, grads, h, step_hint):
    """For matrices of shape (inputs, outputs). Applies Newton-Schulz to the singular values."""
    if weights.ndim == 1:
        yield from _nadamw(weights, grads, h, step_hint)
        return
    inputs, outputs = weights.shape
    m = 0
    for g, rate in zip(grads, _learning_rates(h, step_hint, grads), strict=True):
        m = h.muon_beta * m + (1 - h.muon_beta) * g
        momentum = h.muon_beta * m + (1 - h.muon_beta) * g if h.muon_nesterov else m
        left, s, right = np.linalg.svd(momentum, full_matrices=False)
        s /= np.linalg.norm(s) + 1e-7
        for _ in range(5):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        u = np.sqrt(max(1, outputs / inputs)) * (left * s) @ right
        weights = weights - rate * h.muon_lr_multiplier * (u + h.muon_weight_decay * weights)
        yield weights


@_tensor_by_tensor
def schedule_free(x, grads, h, step_hint):
    """Version 2. Computes x anew at each step, as the weighted average of every z so far."""
    warmup_steps = int(0.75 * h.warmup_factor * step_hint)
    z, v, every_z, weights = x, 0, [], []
    for t, g in enumerate(grads, 1):
        rate = h.learning_rate * min(t / warmup_steps, 1)
        y = h.beta1 * x + (1 - h.beta1) * z
        v = h.beta2 * v + (1 - h.beta2) * g**2
        z = z - rate * np.sqrt(1 - h.beta2**t) * (g / (np.sqrt(v) + 1e-8) + h.weight_decay * y)
        every_z.append(z)
        weights.append(rate**2)
        x = np.average(every_z, axis=0, weights=weights)
        yield x


def shampoo(init, grads, point, step_hint):
    defaults = {
        "use_nadam": True,
        "use_momentum": False,
        "step_hint_factor": 1,
        "use_cosine_decay": True,
        "start_preconditioning_step": -1,
        "inv_root_override": 0,
        "exponent_multiplier": 1,
        "grafting_type": "ADAM",
        "grafting_epsilon": 1e-8,
        "use_normalized_grafting": False,
    }
    return plain_shampoo.trajectory(init, grads, defaults | point, step_hint)


def soap(init, grads, point, step_hint):
    h = types.SimpleNamespace(**point, beta1=1 - point["one_minus_beta1"])
    rates = np.asarray(cosine(h, step_hint)(np.arange(len(next(iter(grads.values()))))))
    histories = [_soap(init[name], grads[name].astype(np.float64), h, rates) for name in init]
    return stacked([dict(zip(init, step, strict=True)) for step in zip(*histories, strict=True)])


def _soap(weights, grads, h, rates):
    """Rotates the flattened tensor by the Kronecker product of its bases."""
    shape = weights.shape
    axes = [a for a, n in enumerate(shape) if len(shape) > 1 and n <= h.max_preconditioner_dim]
    bases, factors = [np.eye(length) for length in shape], dict.fromkeys(axes, 0)
    m = v = 0
    for t, g in enumerate(grads):
        if t > 0:
            q = functools.reduce(np.kron, bases)
            m = h.beta1 * m + (1 - h.beta1) * g.ravel()
            v = h.beta2 * v + (1 - h.beta2) * (q.T @ g.ravel()) ** 2
            u = q @ (q.T @ m / (1 - h.beta1**t) / (np.sqrt(v / (1 - h.beta2**t)) + 1e-8))
            weights = weights - rates[t] * (u.reshape(shape) + h.weight_decay * weights)
        for axis in axes:
            others = [other for other in range(g.ndim) if other != axis]
            gram = np.tensordot(g, g, (others, others))
            factors[axis] = h.beta2 * factors[axis] + (1 - h.beta2) * gram
            if t == 0:
                bases[axis] = np.linalg.eigh(factors[axis])[1][:, ::-1]
            elif t % h.precondition_frequency == 0:
                bases[axis] = np.linalg.qr(factors[axis] @ bases[axis])[0]
        yield weights
