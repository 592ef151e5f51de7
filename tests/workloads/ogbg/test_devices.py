"""In JAX, keeping each device's graphs apart does not change the model's function."""

import pytest

from tests.support import python

COMPARE = """
import jax, numpy as np
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from tests.harness import make_workload

workload = make_workload("ogbg_mini", "jax", width=8)
model = workload.build_model()

def graphs(shards):
    settings = dict(seed=0, batch_size=3 * shards, sharding=Sharding(shards, range(shards)))
    return next(InputQueue(workload.pipeline, place=lambda batch: batch, **settings))["inputs"]

# One shard has four slots for graphs, which two devices would divide.
assert [model.count_parts(graphs(shards)) for shards in (1, 2, 3, 4)] == [1, 2, 1, 2]
inputs, random = graphs(4), np.random.RandomState(0)
shapes = jax.eval_shape(model.init, jax.random.key(0), inputs)
variables = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("f") / 3, shapes)

def differentiate(model):
    def loss(variables, inputs):
        logits = model.apply(variables, inputs, 0.1, rngs={"dropout": jax.random.key(1)})
        return (logits**2).mean(), logits
    return jax.jit(jax.grad(loss, has_aux=True))

apart, together = differentiate(model), differentiate(model.clone(count_parts=lambda _: 1))
for got, wanted in zip(*(jax.tree.leaves(f(variables, inputs)) for f in (apart, together))):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())

inputs.senders[0] = len(inputs.nodes) - 1
assert np.isnan(apart(variables, inputs)[1]).any(), "an edge between devices went unnoticed"
"""


@pytest.mark.slow
@pytest.mark.end_to_end
def test_logits_and_gradients_are_those_of_the_undivided_batch():
    python("-c", COMPARE, env={"JAX_NUM_CPU_DEVICES": "2"}, framework="jax")
