"""A JAX workload that multiplies in bfloat16, and keeps weights, logits and losses in float32.

JAX has no autocast, and its setting for matrix products reaches neither convolutions nor a CPU. So
the model is traced, and its products are replaced.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax.workload import JaxWorkload

_PRODUCTS = ("dot_general", "conv_general_dilated")


class Bfloat16(JaxWorkload):
    """A mixin, which must precede the workload's own class among the bases."""

    def model_fn(self, *args: Any, **kwargs: Any) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        plain = super().model_fn
        with jax.default_matmul_precision(None):
            traced, shapes = jax.make_jaxpr(lambda: plain(*args, **kwargs), return_shape=True)()
        outputs = core.jaxpr_as_fun(_in_bfloat16(traced))()
        logits, model_state = jax.tree.unflatten(jax.tree.structure(shapes), outputs)
        return jax.tree.map(_widened, logits), model_state


def _in_bfloat16(value: Any) -> Any:
    """Returns a program with its products replaced, and any other value as it is."""
    if type(value) is tuple:
        return tuple(map(_in_bfloat16, value))
    if hasattr(value, "eqns"):
        if (inner := getattr(value, "jaxpr", value)) is not value:
            return value.replace(jaxpr=_in_bfloat16(inner))
        return value.replace(eqns=[_replaced(equation) for equation in value.eqns])
    return value


def _replaced(equation: Any) -> Any:
    options, operands = equation.params, [operand.aval for operand in equation.invars]
    if equation.primitive.name not in _PRODUCTS:
        return equation.replace(params={name: _in_bfloat16(v) for name, v in options.items()})
    # A product that names its own precision keeps it.
    if options["precision"] or any(operand.dtype != jnp.float32 for operand in operands):
        return equation

    @jax.jit
    def product(*factors: jax.Array) -> jax.Array:
        halved = (factor.astype(jnp.bfloat16) for factor in factors)
        result = equation.primitive.bind(*halved, **options | {"preferred_element_type": None})
        return result.astype(equation.outvars[0].aval.dtype)

    (call,) = jax.make_jaxpr(product)(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _widened(output: jax.Array) -> jax.Array:
    return output.astype(jnp.float32) if output.dtype == jnp.bfloat16 else output
