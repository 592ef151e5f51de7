"""The table in PyTorch, whose four parameters share one piece of memory, and the full size."""

import copy

import numpy as np
import pytest

from algorithmic_efficiency.workloads.criteo1tb import generated
from tests.data import sources
from tests.harness import FRAMEWORKS, key, make_workload
from tests.workloads.full_size import step_and_evaluate


@pytest.fixture
def model_and_inputs():
    import torch

    workload = make_workload("criteo1tb_mini", "pytorch")
    inputs = workload.pipeline.assemble("train", np.arange(8), 8)["inputs"]
    return workload.init_model_fn(key(workload))[0], torch.from_numpy(inputs)


def largest_allocation(model, inputs):
    from torch.profiler import profile

    with profile(profile_memory=True) as profiler:
        model(inputs)
    return max(event.self_cpu_memory_usage for event in profiler.events())


def test_a_copy_of_the_model_computes_the_same_and_neither_copies_the_table(model_and_inputs):
    import torch

    model, inputs = model_and_inputs
    twin = copy.deepcopy(model)
    results = []
    for subject in (model, twin):
        assert 0 < largest_allocation(subject, inputs) < model.embedding_chunk_0.nbytes
        logits = subject(inputs)
        results.append([logits, *torch.autograd.grad(logits.sum(), list(subject.parameters()))])
    torch.testing.assert_close(*results)


def test_a_replaced_chunk_is_used_and_a_move_joins_the_chunks_again(model_and_inputs):
    import torch

    model, inputs = model_and_inputs
    twin = copy.deepcopy(model)
    before = model(inputs)
    for subject in (model, twin):
        subject.embedding_chunk_2.data = subject.embedding_chunk_2.data + 1
    assert not torch.allclose(model(inputs), before)
    torch.testing.assert_close(model(inputs), twin(inputs))
    model.double()
    assert model.embedding_chunk_0.untyped_storage().nbytes() == 4 * model.embedding_chunk_0.nbytes
    torch.testing.assert_close(model(inputs.double()).float(), twin(inputs))


def test_second_derivatives_and_functional_calls_reach_the_table(model_and_inputs):
    import torch

    model, inputs = model_and_inputs
    results = []
    for subject in (model, copy.deepcopy(model)):
        chunk = subject.embedding_chunk_1
        (first,) = torch.autograd.grad(subject(inputs).sum(), chunk, create_graph=True)
        results.append((first, *torch.autograd.grad(first.sum(), chunk)))
    torch.testing.assert_close(*results)
    assert results[0][1].any()
    gradient = torch.func.grad(lambda named: torch.func.functional_call(model, named, inputs).sum())
    found = gradient(dict(model.named_parameters()))["embedding_chunk_1"]
    torch.testing.assert_close(found, results[0][0])
    each = torch.func.vmap(model)(inputs.unsqueeze(1))
    torch.testing.assert_close(each.squeeze(1), model(inputs))


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_full_size_takes_a_step_and_is_evaluated(tmp_path, framework):
    (tmp_path / "day_0").write_bytes(generated.click_log(640))
    sources.prepare("criteo1tb", tmp_path, tmp_path)
    row = step_and_evaluate(tmp_path, "criteo1tb", framework, 64, parameters=539_267_457)
    assert 0 < row["validation/loss"] < 5
