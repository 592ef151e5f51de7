"""Compiles a workload's JAX training step from shapes alone, and reads what its collectives move.

JAX_NUM_CPU_DEVICES=8 python -m tests.collectives [--algorithm=shampoo] ogbg wmt
"""

import argparse
import functools
import json
import math
import re

from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.loading import finding, registry, submission
from algorithmic_efficiency.memory import generated
from algorithmic_efficiency.submissions._shared.batches import get_batch_size
from tests.harness import key, make_workload

_KINDS = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast"
_COLLECTIVE = re.compile(rf" = (.*?) ({_KINDS})(?:-done)?\(")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


def moved_bytes(program):
    """The bytes of each kind of collective's results on one device. A loop's body counts once."""
    moved = {}
    for results, kind in _COLLECTIVE.findall(program):
        for bits, shape in _ARRAY.findall(results):
            size = math.prod(map(int, filter(None, shape.split(",")))) * int(bits or 8) // 8
            moved[kind] = moved.get(kind, 0) + size
    return moved


def full_size(name):
    return make_workload(name, "jax", generated.DATASETS[registry.workload(name).dataset]())


def batch_shapes(workload, size):
    """Images are not made: there is one on a device, and the shapes get the batch's size."""
    import jax

    from algorithmic_efficiency.backends.jax import sharding

    pipeline, devices = workload.pipeline, workload.backend.sharding
    made = size if pipeline.spec.dataset == "ogbg" else devices.count
    batch = next(
        InputQueue(pipeline, seed=0, batch_size=made, sharding=devices, place=workload.place)
    )

    def shape_of(array):
        shape = (len(array) * size // made, *array.shape[1:])
        return jax.ShapeDtypeStruct(shape, array.dtype, sharding=sharding.along_batch())

    return jax.tree.map(shape_of, batch)


def compiled_step(workload, algorithm, batch_size):
    """Returns the compiled `update_params` of a bundled algorithm, and the parameters' shapes."""
    import jax

    from algorithmic_efficiency.backends.jax import sharding

    functions, rng, trainers = (
        submission.load(finding.find_file(algorithm, "jax")),
        key(workload),
        [],
    )

    def start():
        params, model_state = workload.init_model_fn(rng)
        trainers.append(functions.init_optimizer_state(workload, params, model_state, None, rng))
        return params, model_state

    def step(params, model_state, state, batch, scalars):
        trainer.state = state
        return trainer.step(workload, params, model_state, batch, 1, rng, scalars), trainer.state

    placed = functools.partial(jax.ShapeDtypeStruct, sharding=sharding.replicated())
    params, model_state = jax.tree.map(lambda x: placed(x.shape, x.dtype), jax.eval_shape(start))
    (trainer,) = trainers
    state = trainer.init.lower(params).compile().out_info
    arguments = params, model_state, state, batch_shapes(workload, batch_size), trainer.scalars(1)
    return jax.jit(step).lower(*arguments).compile(), params


def measure(name, algorithm):
    import jax

    compiled, params = compiled_step(full_size(name), algorithm, get_batch_size(name))
    gradients = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(params))
    return {"workload": name, "gradients": gradients, "moved": moved_bytes(compiled.as_text())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--algorithm", default="nadamw")
    options = parser.parse_args()
    for name in options.workloads:
        print(json.dumps(measure(name, options.algorithm)), flush=True)
