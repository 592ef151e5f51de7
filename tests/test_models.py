"""Every workload that has reference outputs, in both frameworks, against them."""

import importlib

import numpy as np
import pytest

from algorithmic_efficiency import registry
from tests.harness import FRAMEWORKS, MINIS, key, make_workload
from tests.workloads.reference import EVAL, TRAIN


def _cases():
    for name, facts in registry.workloads().items():
        if facts.bundled_data or facts.custom_goal:
            continue
        kind = importlib.import_module(f"tests.workloads.{facts.base}.case").Case
        for framework in FRAMEWORKS:
            label = f"{name}-{framework}"
            marks = [pytest.mark.slow] if {name, label} & set(kind.slow) else []
            yield pytest.param((kind, name, framework), id=label, marks=marks)


@pytest.mark.parametrize("case", list(_cases()))
def test_reference_outputs(case, subtests):
    """Runs every `check_*` method of the workload's case."""
    kind, name, framework = case
    subject = kind(name, framework)
    for check in (method for method in dir(subject) if method.startswith("check_")):
        with subtests.test(check):
            getattr(subject, check)()


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", MINIS)
def test_dropout_comes_from_the_call_then_the_hyperparameter_then_the_default(name, framework):
    workload = make_workload(name, framework)
    batch = workload.place(workload.pipeline.assemble("train", np.arange(8), 16))

    def drops(params, **rate):
        train, _ = workload.model_fn(params, batch, state, TRAIN, key(workload), False, **rate)
        evaluated, _ = workload.model_fn(params, batch, state, EVAL, key(workload), False, **rate)
        return not np.array_equal(*workload.backend.to_host([train, evaluated]))

    has_dropout = workload.default_dropout_rate > 0
    params, state = workload.init_model_fn(key(workload))
    assert drops(params) == has_dropout
    assert not drops(params, dropout_rate=0.0)
    params, state = workload.init_model_fn(key(workload), dropout_rate=0.0)
    assert not drops(params)
    assert drops(params, dropout_rate=0.5) == has_dropout


@pytest.mark.parametrize("name", MINIS)
def test_jax_takes_traced_dropout_and_label_smoothing(name):
    import jax

    workload = make_workload(name, "jax")
    params, state = workload.init_model_fn(key(workload))
    batch = workload.place(workload.pipeline.assemble("train", np.arange(8), 16))

    def loss(rate):
        logits, _ = workload.model_fn(params, batch, state, TRAIN, key(workload), False, rate)
        return workload.loss_fn(batch["targets"], logits, batch["weights"], rate)["summed"]

    assert jax.jit(loss)(0.25).item() == pytest.approx(jax.jit(lambda: loss(0.25))().item())
