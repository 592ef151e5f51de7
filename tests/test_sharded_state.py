"""Submissions that shard their weights or their optimizer state evaluate, save and resume."""

import re
import textwrap

import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.checkpoint import archive
from tests.harness import FRAMEWORKS, Ranks, Records, key, make_workload, run, run_ranks
from tests.support import ROOT, python
from tests.test_distributed import SMALL_PIXELS

EXAMPLES = {
    "pytorch": ROOT / "examples" / "fully_sharded.py",
    "jax": ROOT / "examples" / "jax_shardings.py",
}
SHORT = {"batch_size": 12, "eval_splits": "validation", "eval_period_steps": 2}
slow = pytest.mark.slow
in_ci = [slow, pytest.mark.end_to_end]


def edited(folder, framework, code):
    path = folder / "submission.py"
    path.write_text(EXAMPLES[framework].read_text() + textwrap.dedent(code))
    return path


def saved_arrays(records, ranks):
    """Each rank's arrays in the last checkpoint: the digest of each, and how it is placed."""
    folder, found = archive.folder_of(records.folder, records.summary["global_step"]), []
    for rank in range(ranks):
        with archive.Archive(folder, rank) as saved:
            pending = [saved.state[key] for key in ("params", "model_state", "optimizer_state")]
        while pending:
            if isinstance(node := pending.pop(), dict):
                found += [(node["array"], node["facts"].get("layout"))] if "array" in node else []
                pending += [part for item in node.get("items", ()) for part in item]
    return found


def assert_resumes_exactly(folder, ranks, devices=1, **settings):
    """Returns the records of the resumed trial, whose state must have been sharded."""
    settings = SHORT | settings | {"env": {"JAX_NUM_CPU_DEVICES": str(devices)}}
    outputs = run_ranks(ranks, folder, experiment_name="unbroken", max_global_steps=5, **settings)
    outputs += run_ranks(ranks, folder, max_global_steps=2, **settings)
    outputs += run_ranks(ranks, folder, "--resume_last_run", max_global_steps=5, **settings)
    assert "Resuming after step 2" in outputs[-ranks]
    assert not re.search("(?i)could not|cannot hold|as a copy", "".join(outputs)), outputs
    unbroken, resumed = Records(folder, name="unbroken"), Records(folder)
    assert resumed.untimed_rows() == unbroken.untimed_rows()
    assert saved_arrays(resumed, ranks) == saved_arrays(unbroken, ranks)
    return resumed


@pytest.mark.parametrize(
    ("framework", "ranks", "devices"),
    [
        # Three ranks do not divide the layers evenly.
        pytest.param("pytorch", 3, 1, marks=in_ci),
        pytest.param("jax", 2, 2, marks=in_ci),
        pytest.param("jax", 1, 3, marks=slow),
    ],
)
def test_an_example_trains_as_one_device_does_and_resumes(
    tmp_path, caplog, framework, ranks, devices
):
    settings = {"submission_path": EXAMPLES[framework], "framework": framework}
    settings |= {"before": SMALL_PIXELS, "workload_options": "width=6"}
    records = assert_resumes_exactly(tmp_path, ranks, devices, **settings)
    assert any(layout for _, layout in saved_arrays(records, ranks))
    run(tmp_path, experiment_name="one", max_global_steps=5, **SHORT, **settings)
    one = Records(tmp_path, name="one")
    assert records.column("validation/loss") == pytest.approx(one.column("validation/loss"), 1e-5)
    assert records.summary["optimizer_state_bytes"] < 0.51 * one.summary["optimizer_state_bytes"]

    import jax

    whole, expected = (jax.tree.leaves(api.load_model(each.folder)) for each in (records, one))
    for weight, wanted in zip(whole, expected, strict=True):
        assert weight.shape == wanted.shape and abs(weight - wanted).max() < 1e-5
    assert "different weights" not in caplog.text


BY_LAYER = """
def shard(model, shard_whole=shard):
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            fully_shard(layer, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    shard_whole(model)
"""
HYBRID = """
def shard(model):
    fully_shard(model, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards")))
"""
ZERO = """
from torch.distributed.optim import ZeroRedundancyOptimizer

def init_optimizer_state(workload, model_params, *_):
    parameters = list(model_params.parameters())
    return {"optimizer": ZeroRedundancyOptimizer(parameters, torch.optim.AdamW, lr=1e-3)}
"""
# The weights stay whole. Neither the momentum nor its mesh exists before the first step.
LATE_MOMENTUM = """
from torch.distributed.tensor import Shard, distribute_tensor

class Momentum(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            mesh = state["m"].device_mesh if state else init_device_mesh("cpu", (2,))
            gradient = distribute_tensor(weight.grad, mesh, [Shard(0)])
            state["m"] = 0.9 * state.get("m", 0) + gradient
            weight -= 1e-4 * state["m"].full_tensor()

def init_optimizer_state(workload, model_params, *_):
    return {"optimizer": Momentum(model_params.parameters(), {})}
"""
OWN_MESH = """
def sharding_of(array):
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("rows", "columns"))
    axes = [name if n % 2 == 0 else None for n, name in zip(array.shape, ("columns", "rows"))]
    return NamedSharding(mesh, PartitionSpec(*axes))
"""
WAYS = {
    # Its beam search reads the layers' weights, and stops on each rank by itself.
    "by layer": ("pytorch", "wmt_mini", BY_LAYER, 2, 1),
    "batch norm": ("pytorch", "imagenet_resnet_mini", "", 2, 1),
    "averaged ranks": ("pytorch", "librispeech_conformer_mini", BY_LAYER, 2, 1),
    "shared memory": ("pytorch", "criteo1tb_mini", "", 2, 1),
    "hybrid": ("pytorch", "mnist_mini", HYBRID, 4, 1),
    "zero redundancy": ("pytorch", "mnist_mini", ZERO, 2, 1),
    "late momentum": ("pytorch", "mnist_mini", LATE_MOMENTUM, 2, 1),
    "own mesh": ("jax", "mnist_mini", OWN_MESH, 2, 2),
}


@slow
@pytest.mark.parametrize("way", WAYS)
def test_other_ways_to_shard_resume_and_give_the_evaluated_weights(tmp_path, way):
    framework, workload, code, ranks, devices = WAYS[way]
    settings = {"framework": framework, "workload": workload}
    path = edited(tmp_path, framework, code)
    records = assert_resumes_exactly(tmp_path, ranks, devices, submission_path=path, **settings)

    whole, weights = make_workload(workload, framework), api.load_model(records.folder)
    params = weights.get("params") or whole.init_model_fn(key(whole))[0]
    if framework == "pytorch":
        params.load_state_dict(weights)
    metrics = Evaluator(whole, batch_size=100, splits=["validation"])(params, None)
    assert metrics == pytest.approx({name: records.rows()[-1][name] for name in metrics}, rel=1e-5)


def on_ranks(count, code, folder, framework, devices=1):
    """Runs the code on each rank, with `backend`, and `through_checkpoint(state, template)`."""
    start = f"""
    import os, pathlib, sys
    from algorithmic_efficiency.backends.{framework}.backend import *
    from algorithmic_efficiency.checkpoint.store import Checkpoints
    from algorithmic_efficiency.distributed import topology

    backend = {"JaxBackend" if framework == "jax" else "PyTorchBackend"}(
        topology.detect(os.environ), "cpu"
    )
    folder = pathlib.Path({str(folder)!r})

    def through_checkpoint(state, template):
        checkpoints = Checkpoints(folder, backend)
        assert checkpoints.save(1, state)
        return checkpoints.restore(template, "none")
    """
    source = textwrap.dedent(start) + textwrap.dedent(code) + "\nbackend.close()"
    command = ["-c", source, f"--framework={framework}"]
    with Ranks([command] * count, {"JAX_NUM_CPU_DEVICES": str(devices)}) as ranks:
        assert ranks.wait(200) == [0] * count, "\n".join(ranks.outputs)
        return ranks.outputs


JAX_PLACEMENTS = """
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec as P

devices, values = np.array(jax.devices()), np.arange(32, dtype=np.float32).reshape(4, 8)
line, backwards = Mesh(devices, ("batch",)), Mesh(devices[::-1], ("x",))
square = Mesh(devices.reshape(2, 2).T, ("x", "y"))
explicit = Mesh(devices, ("x",), axis_types=(AxisType.Explicit,))
placements = [
    *(NamedSharding(line, spec) for spec in (P(), P("batch"), P(None, "batch"))),
    *(NamedSharding(mesh, spec) for mesh in (backwards, explicit) for spec in (P(), P("x"))),
    *(NamedSharding(square, spec) for spec in (P("x", "y"), P(None, "y"), P(("y", "x")))),
    NamedSharding(line, P("batch"), memory_kind="pinned_host"),
]
arrays = [jax.make_array_from_callback(values.shape, p, values.__getitem__) for p in placements]
for whole in backend.evaluating(arrays, None).__enter__()[0]:
    assert whole.sharding == sharding.replicated() and (np.asarray(whole) == values).all()

arrays.append(jax.device_put(values, jax.local_devices()[-1]))
half = NamedSharding(Mesh(devices[:2], ("x",)), P("x"))
arrays.append(jax.make_array_from_callback(values.shape, half, values.__getitem__, values.dtype))
# Each template is placed in another way than the array that is restored over it.
restored = through_checkpoint({"a": arrays}, {"a": arrays[-1:] + arrays[:-1]})["a"]
for new, old in zip(restored, arrays, strict=True):
    assert (new.sharding, new.shape, new.dtype) == (old.sharding, old.shape, old.dtype)
    for shard in new.addressable_shards:
        assert (np.asarray(shard.data) == values[shard.index]).all(), old.sharding
"""


@pytest.mark.parametrize(("ranks", "devices"), [(1, 4), pytest.param(2, 2, marks=in_ci)])
def test_a_jax_array_comes_back_as_it_was_placed(tmp_path, ranks, devices):
    on_ranks(ranks, JAX_PLACEMENTS, tmp_path, "jax", devices)


FSDP = """
import gc, weakref
import pytest
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

mesh = init_device_mesh("cpu", (2,))

# A tensor with one row leaves a rank with none.
values = torch.arange(3.0).reshape(1, 3)
tensors = [distribute_tensor(values, mesh, [way]) for way in (Shard(0), Shard(1), Replicate())]
tensors.append(DTensor.from_local(values * dist.get_rank(), mesh, [Partial()]))
for template in ([], tensors[::-1], [values.clone() for _ in tensors]):
    restored = through_checkpoint({"a": tensors}, {"a": [t.clone() for t in template]})["a"]
    assert [t.placements for t in restored] == [t.placements for t in tensors]
    assert all(torch.equal(tensor.full_tensor(), values) for tensor in restored)

def wrapped():
    return nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)))

# The wrapper goes on reducing while any weight needs it, and then lets go of the whole weights.
model = wrapped()
replicas = [weakref.ref(parameter) for parameter in model.parameters()]
fully_shard(model.module[0], mesh=mesh)
backend.release_replicas(model)
assert type(model) is nn.parallel.DistributedDataParallel
fully_shard(model.module, mesh=mesh)
backend.release_replicas(model)
gc.collect()
assert not any(replica() is not None for replica in replicas)

# An evaluation communicates no more once it has begun, and leaves no stale weights behind.
before = model(values).detach()
with backend.evaluating(model, None), torch.no_grad():
    assert dist.get_rank() or torch.equal(model(values), before)
with torch.no_grad():
    model.module[1].bias += 1
assert torch.allclose(model(values), before + 1)

late = Checkpoints(folder, backend)
initial, final = ({"params": nn.Sequential(each.module)} for each in (wrapped(), model))
late.note_start(initial, "none")
assert not late.save(2, final)
assert Checkpoints(folder, backend).save(2, final)
with pytest.raises(InputError, match="Shard the model there"):
    late.restore(initial, "none")

model.module.set_requires_gradient_sync(False)
model(values).sum().backward()
assert not Checkpoints(folder, backend).save(3, {"params": model})
"""


def test_dtensors_come_back_and_what_could_not_is_refused(tmp_path):
    output, _ = on_ranks(2, FSDP, tmp_path, "pytorch")
    assert "params['device_mesh'] (DeviceMesh) could not be restored" in output
    assert "Leave set_requires_gradient_sync on" in output


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_example_passes_the_check(framework):
    flags = f"--submission_path={EXAMPLES[framework]}", f"--framework={framework}"
    python("-m", "algorithmic_efficiency", "check", *flags, timeout=900)
