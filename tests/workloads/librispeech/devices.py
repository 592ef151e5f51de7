"""Run as a script: a reference batch on two ranks or devices gives what it does on one."""

import copy
import functools
import importlib
import os
import sys

import numpy as np

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.distributed import topology
from tests.harness import key
from tests.workloads.librispeech.case import assert_gradients_close
from tests.workloads.reference import TRAIN


def check_statistics(got, wanted):
    assert got.keys() == wanted.keys() != set()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], rtol=0, atol=1e-6, err_msg=name)


def on_ranks(kind, name):
    from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend

    alone = kind(name, "pytorch")
    wanted = alone.gradients(alone.batch)
    backend = PyTorchBackend(topology.detect(os.environ), "cpu")
    case = kind(name, "pytorch", backend)
    copy.deepcopy(case.params.module)
    # The second rank has far fewer real frames, so a mean of the ranks' means would be wrong.
    rows = slice(2 * backend.topology.rank, 2 * backend.topology.rank + 2)
    case.batch = backend.place(nesting.map_leaves(lambda a, _: a[rows], case.with_filler_row()))
    assert_gradients_close({k: 2 * v for k, v in case.gradients(case.batch).items()}, wanted)
    case.forward(TRAIN, True)
    check_statistics(*case.statistics(None))
    backend.close()


def on_devices(kind, name):
    import jax

    from algorithmic_efficiency.backends.jax import sharding

    alone = kind(name, "pytorch")
    wanted = alone.gradients(alone.batch)
    jax.config.update("jax_num_cpu_devices", 2)
    case = kind(name, "jax")
    workload, batch = case.workload, case.workload.backend.place(case.with_filler_row())

    @functools.partial(jax.grad, has_aux=True)
    def step(params, batch):
        outputs, state = workload.model_fn(params, batch, case.state, TRAIN, key(workload), True)
        return workload.loss_fn(batch["targets"], outputs)["summed"], state

    def check(gradients, state):
        assert_gradients_close(case.for_pytorch(case.by_path(gradients)), wanted)
        check_statistics(*case.statistics(state))

    params = jax.device_put(case.params, sharding.replicated())
    compiled = jax.jit(step, out_shardings=sharding.replicated()).lower(params, batch).compile()
    assert "all-gather" not in compiled.as_text(), "a device works on the whole batch"
    check(*compiled(params, batch))

    stacked = jax.tree.map(lambda array: np.stack(np.split(array, 2)), case.with_filler_row())
    mapped = jax.pmap(lambda shard: step(case.params, shard), axis_name="batch")
    gradients, state = jax.device_get(mapped(stacked))
    check(jax.tree.map(lambda a: a.sum(0), gradients), jax.tree.map(lambda a: a[1], state))


if __name__ == "__main__":
    name, flag = sys.argv[1:]
    kind = importlib.import_module(f"tests.workloads.{name}.case").Case
    (on_devices if flag == "--framework=jax" else on_ranks)(kind, name)
