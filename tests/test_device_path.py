"""What keeps an accelerator busy: steps that never wait for it, and batches that arrive early."""

import contextlib
import itertools
import re
import threading

import numpy as np
import pytest

from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.loading import registry
from tests.harness import FRAMEWORKS, LAPTOP, MINIS, BareTraining, make_workload
from tests.support import DEVICE, python

# Each algorithm on one model, and each model under one algorithm.
PAIRS = [
    *((name, "nadamw") for name in MINIS + LAPTOP),
    *(("mnist_mini", name) for name in registry.algorithms() if name != "nadamw"),
]
# No algorithm logs here.
ORDINARY_STEP = 103
needs_gpu = pytest.mark.skipif(
    DEVICE == "cpu", reason="cannot fail on a CPU; set ALGOEFF_TEST_DEVICE=cuda on a GPU"
)


def queue(workload, **settings):
    defaults = {"seed": 0, "batch_size": 4, "sharding": Sharding(), "place": workload.place}
    return InputQueue(workload.pipeline, **defaults | settings)


@pytest.mark.parametrize(("name", "algorithm"), PAIRS)
def test_a_pytorch_step_moves_nothing_to_or_from_the_host(name, algorithm, monkeypatch):
    """The meta device holds no values, so reading one raises an error."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class NoHostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            for value in torch.utils._pytree.tree_leaves((args, kwargs)):
                # A single number travels with the kernel's launch.
                assert not (torch.is_tensor(value) and value.is_cpu and value.ndim), function
            return function(*args, **kwargs or {})

    # PyTorch's own CTC takes its lengths as Python numbers. The manual lists this wait.
    monkeypatch.setattr(torch.nn.functional, "ctc_loss", lambda x, *_, **__: x.sum((0, 2)))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    module_of = torch.get_device_module
    monkeypatch.setattr(
        torch, "get_device_module", lambda d=None: torch if str(d) == "meta" else module_of(d)
    )
    workload = make_workload(name, "pytorch")
    workload.backend.device = torch.device("meta")
    training, batches = BareTraining(workload, algorithm, "pytorch"), queue(workload)
    with monkeypatch.context() as first_step:
        # SOAP makes its first bases, and checks them.
        first_step.setattr(torch.Tensor, "__bool__", lambda _: True)
        training.step(next(batches), ORDINARY_STEP - 1)
    batch = next(batches)
    with NoHostTensors():
        training.step(batch, ORDINARY_STEP)
    assert all(parameter.grad.is_meta for parameter in training.params.parameters())


def host_reads_in_jax_steps(workload, training):
    """Traces two steps. A tracer has no value, so reading one on the host raises an error."""
    import jax

    def two_steps(params, batch):
        training.params = params
        training.step(batch, ORDINARY_STEP - 1)
        training.step(batch, ORDINARY_STEP)
        return training.params

    try:
        program = jax.make_jaxpr(two_steps)(training.params, next(queue(workload)))
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        return [str(error)]
    # A compiled step reaches the host only through one of these.
    return re.findall(r"\w+_callback|debug_print", str(program))


@pytest.mark.parametrize("algorithm", registry.algorithms())
def test_a_jax_step_reads_nothing_on_the_host(algorithm):
    workload = make_workload("mnist_mini", "jax")
    assert not host_reads_in_jax_steps(workload, BareTraining(workload, algorithm, "jax"))


@pytest.mark.parametrize("way", ["float", "numpy", "callback"])
def test_a_jax_step_that_reads_on_the_host_is_noticed(way):
    import jax

    read = {"float": float, "numpy": np.asarray, "callback": lambda x: jax.debug.callback(id, x)}

    class Reading(BareTraining):
        def step(self, batch, number):
            super().step(batch, number)
            read[way](jax.tree.leaves(self.params)[0].sum())

    workload = make_workload("mnist_mini", "jax")
    assert host_reads_in_jax_steps(workload, Reading(workload, "nadamw", "jax"))


@needs_gpu
def test_a_jax_step_passes_the_transfer_guard():
    import jax

    workload = make_workload("mnist_mini", "jax")
    training = BareTraining(workload, "nadamw", "jax")
    with jax.transfer_guard_device_to_host("disallow"):
        training.step(next(queue(workload)), ORDINARY_STEP)
        with pytest.raises(Exception, match="Disallowed device-to-host"):
            np.asarray(jax.tree.leaves(training.params)[0])


def test_a_jax_step_reuses_the_memory_of_its_parameters_and_state():
    import jax

    workload = make_workload("mnist_mini", "jax")
    training = BareTraining(workload, "nadamw", "jax")
    before = jax.tree.leaves((training.params, training.state.state))
    training.step(next(queue(workload)), ORDINARY_STEP)
    assert before and all(leaf.is_deleted() for leaf in before)


@pytest.mark.parametrize("is_late", ["the copy", "the step"])
def test_pytorch_orders_its_copy_stream_and_the_steps(is_late, monkeypatch):
    """A step must wait for its batch, and a batch must not overwrite one that is still needed."""
    from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend
    from tests import simulated_cuda

    gpu = simulated_cuda.Gpu(monkeypatch)
    backend = PyTorchBackend(Topology(), "cuda")
    wanted, got = [np.full(3, step + 1.0) for step in range(12)], []
    for step, inputs in enumerate(wanted):
        gpu.read_later(backend.place_ahead(backend.place, {"inputs": inputs})()["inputs"], got)
        (copy_stream,) = gpu.copy_streams
        if is_late == "the step":
            copy_stream.synchronize()
        if is_late == "the copy" or step % 4 == 3:
            gpu.default_stream.synchronize()
    np.testing.assert_equal(got, wanted)
    assert copy_stream is not gpu.default_stream and gpu.reused_blocks


@pytest.mark.parametrize(("device_type", "is_ahead"), [("cuda", True), ("cpu", False)])
def test_jax_places_batches_for_a_gpu_in_the_thread_that_makes_them(device_type, is_ahead):
    workload, threads = make_workload("mnist_mini", "jax"), set()
    backend = workload.backend
    wanted = backend.to_host(list(itertools.islice(queue(workload), 20)))
    backend.device_type = device_type

    def place(batch):
        threads.add(threading.current_thread())
        return workload.place(batch)

    settings = {"place": place, "place_ahead": backend.place_ahead, "workers": 1}
    with contextlib.closing(queue(workload, **settings)) as ahead:
        np.testing.assert_equal(backend.to_host(list(itertools.islice(ahead, 20))), wanted)
    assert (threading.current_thread() not in threads) == is_ahead


@needs_gpu
@pytest.mark.parametrize("is_late", ["the copy", "the step"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_batches_that_are_placed_ahead_arrive_whole(framework, is_late):
    """On a GPU, the host runs far ahead of whichever stream is kept busy."""
    workload = make_workload("imagenet_resnet_mini", framework)
    backend = workload.backend
    wanted = [backend.to_host(batch["inputs"]) for batch in itertools.islice(queue(workload), 30)]
    load = backend.place(np.zeros((8192, 8192), np.float32))

    def zero(whose):
        return (load @ load)[0, 0] if whose == is_late else 0

    def place(batch):
        zero("the copy")
        return workload.place(batch)

    settings = {"place": place, "place_ahead": backend.place_ahead, "workers": 2}
    with contextlib.closing(queue(workload, **settings)) as ahead:
        got = [zero("the step") + batch["inputs"] for batch in itertools.islice(ahead, 30)]
    np.testing.assert_equal(backend.to_host(got), wanted)


DROPOUT = """
import flax.linen as nn, jax, numpy as np
from algorithmic_efficiency.backends.jax import layers, sharding

class Layer(nn.Module):
    def __call__(self, values):
        return layers.dropout(self, values, 0.25)

def drop(values):
    return Layer().apply({}, values, rngs={"dropout": jax.random.PRNGKey(0)})

ones = jax.device_put(np.ones((jax.device_count(), 40_000)), sharding.along_batch())
print(*((np.asarray(way(drop)(ones)) == 0).mean() for way in (jax.jit, jax.pmap)))
"""


@pytest.mark.parametrize("devices", ["1", "2"])
def test_jax_drops_its_share_on_any_number_of_devices(devices):
    shares = python("-c", DROPOUT, env={"JAX_NUM_CPU_DEVICES": devices}).stdout.split()
    assert list(map(float, shares)) == pytest.approx([0.25, 0.25], abs=0.01)
