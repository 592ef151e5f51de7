"""PyTorch gets the official runner's settings on CUDA. The device is simulated."""

import os

import numpy as np
import pytest

from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.training import resolved_rules
from tests.harness import Records, key, make_workload, run


@pytest.fixture
def on_cuda(monkeypatch):
    """Returns a function that starts a backend for CUDA, whose tensors stay on the CPU."""
    import torch

    from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend
    from tests import simulated_cuda

    simulated_cuda.Gpu(monkeypatch)
    monkeypatch.delenv("PYTORCH_ALLOC_CONF", raising=False)

    def start(**options):
        backend = PyTorchBackend(Topology(), "cuda", **options)
        backend.device = torch.device("cpu")
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        return backend

    return start


@pytest.mark.parametrize(
    ("variable", "given", "expected"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "", "max_split_size_mb:256,expandable_segments:True"),
        ("PYTORCH_ALLOC_CONF", "a:1", "a:1,max_split_size_mb:256,expandable_segments:True"),
        ("PYTORCH_ALLOC_CONF", "expandable_segments:False", None),
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", None),
    ],
)
def test_segments_expand_unless_the_user_has_chosen(
    on_cuda, monkeypatch, variable, given, expected
):
    monkeypatch.setenv(variable, given)
    on_cuda(limit_split_size=True)
    assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == (expected or f"{given},max_split_size_mb:256")


@pytest.mark.parametrize(
    ("name", "is_on"),
    [("mnist_mini", True), ("criteo1tb_mini", False), ("librispeech_conformer_mini", False)],
)
def test_cudnn_times_its_algorithms_except_for_two_workloads(on_cuda, name, is_on):
    import torch

    workload = make_workload(name, "pytorch", backend=on_cuda())
    workload.init_model_fn(key(workload))
    assert torch.backends.cudnn.benchmark == is_on


def test_the_cache_is_emptied_around_an_evaluation(on_cuda, monkeypatch):
    import torch

    workload, events = make_workload("mnist_mini", "pytorch", backend=on_cuda()), []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("emptied"))
    settings = {"batch_size": 10_000, "splits": ["validation"]}
    evaluate = Evaluator(workload, before_batch=lambda: events.append("batch"), **settings)
    evaluate(*workload.init_model_fn(key(workload)))
    assert events == ["emptied", "batch", "emptied"]


def test_the_conformer_has_no_fused_attention_on_cuda(monkeypatch):
    import torch

    from algorithmic_efficiency.spec import ForwardPassMode

    workload = make_workload("librispeech_conformer_mini", "pytorch")
    model, _ = workload.init_model_fn(key(workload))
    batch = workload.place(workload.pipeline.assemble("train", np.arange(2), 2))
    attention, may_fuse = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*arguments, **options):
        may_fuse.append(torch.backends.cuda.flash_sdp_enabled())
        return attention(*arguments, **options)

    def logits():
        return workload.model_fn(model, batch, None, ForwardPassMode.EVAL, None, False)[0][0]

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    fused = logits()
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    torch.testing.assert_close(logits(), fused)
    assert may_fuse == [True, False]


@pytest.mark.parametrize(
    ("workload", "version", "is_compiled"),
    [("imagenet_vit", "2026", True), ("imagenet_vit", "v0.6", False), ("ogbg", "2026", False)],
)
def test_the_version_of_2026_compiles_the_vit(workload, version, is_compiled):
    unused = dict.fromkeys(("submission_path", "experiment_dir", "experiment_name"), "unused")
    config = RunConfig(workload=workload, framework="pytorch", benchmark_version=version, **unused)
    assert resolved_rules.resolve(config).spec.compile_by_default == is_compiled


@pytest.mark.parametrize(
    ("name", "compile_model", "compiled"),
    [
        ("wmt_mini", True, ["Transformer", "loss_fn"]),
        ("wmt_mini", False, []),
        ("finewebedu_lm_mini", True, ["Transformer"]),
    ],
)
def test_a_loss_is_compiled_only_with_its_model(monkeypatch, name, compile_model, compiled):
    import torch

    seen = []

    def note(target, **_):
        seen.append(getattr(target, "__name__", "Transformer"))
        return target

    monkeypatch.setattr(torch, "compile", note)
    workload = make_workload(name, "pytorch")
    monkeypatch.setattr(workload.backend, "compiles", lambda _: compile_model)
    workload.init_model_fn(key(workload))
    workload.loss_fn(torch.zeros(1, 2, dtype=int), torch.zeros(1, 2, 3))
    assert seen == compiled


def test_a_trial_that_began_uncompiled_goes_on_so_where_a_version_now_compiles(tmp_path):
    compiled_now = """
        import dataclasses
        from algorithmic_efficiency.training import resolved_rules
        def resolve(config, plain=resolved_rules.resolve):
            rules = plain(config)
            return dataclasses.replace(
                rules,
                spec=dataclasses.replace(rules.spec, compile_by_default=True),
                version=dataclasses.replace(rules.version, also_compiled=("mnist",)),
            )
        resolved_rules.resolve = resolve
    """
    run(tmp_path, max_global_steps=1)
    run(tmp_path, "--resume_last_run", max_global_steps=2, before=compiled_now)
    assert Records(tmp_path).summary["global_step"] == 2
