"""Every workload that has reference outputs, in both frameworks, against them."""

import importlib

import numpy as np
import pytest

from algorithmic_efficiency.checkpoint import names
from algorithmic_efficiency.loading import registry
from tests.harness import FRAMEWORKS, compiles_little, key, make_workload, minis_and_frameworks
from tests.workloads.reference import TRAIN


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


WITHOUT_DROPOUT = ("mnist", "imagenet_resnet", "finewebedu_lm")


def small_batch(workload):
    return workload.place(workload.pipeline.assemble("train", np.arange(3), 4))


@pytest.mark.parametrize(("name", "framework"), minis_and_frameworks(compiles_little))
def test_dropout_comes_from_the_call_then_the_hyperparameter_then_the_default(name, framework):
    workload = make_workload(name, framework)
    default, batch = workload.default_dropout_rate, small_batch(workload)
    params, state = workload.init_model_fn(key(workload))
    if framework == "jax":
        import jax

        # Layers that start at zero would hide what comes before them.
        params = jax.tree.map(lambda leaf: np.where(np.asarray(leaf) == 0, 0.1, leaf), params)
    else:
        for parameter in params.parameters():
            parameter.data[parameter == 0] = 0.1

    def outputs(**rate):
        def forward():
            return workload.model_fn(params, batch, state, TRAIN, key(workload), False, **rate)[0]

        workload.backend.seed(0)
        found = workload.backend.to_host(jax.jit(forward)() if framework == "jax" else forward())
        return found[0] if isinstance(found, tuple) else found

    np.testing.assert_array_equal(outputs(), outputs(dropout_rate=default))
    none, half = outputs(dropout_rate=0.0), outputs(dropout_rate=0.5)
    assert np.array_equal(none, half) == (workload.pipeline.spec.base in WITHOUT_DROPOUT)
    workload.init_model_fn(key(workload), dropout_rate=0.5)
    np.testing.assert_array_equal(outputs(), half)


@pytest.mark.parametrize(
    ("name", "framework"), [p for p in minis_and_frameworks(compiles_little) if "jax" in p.values]
)
def test_jax_takes_traced_dropout_and_label_smoothing(name, framework):
    import jax

    workload = make_workload(name, framework)
    params, state = workload.init_model_fn(key(workload))
    batch = small_batch(workload)

    def loss(rate):
        logits, _ = workload.model_fn(params, batch, state, TRAIN, key(workload), False, rate)
        return workload.loss_fn(batch["targets"], logits, batch["weights"], rate)["summed"]

    assert jax.jit(loss)(0.25).item() == pytest.approx(jax.jit(lambda: loss(0.25))().item())


RESNET = "algorithmic_efficiency.workloads._resnet.pytorch_model"


@pytest.mark.parametrize(
    ("name", "layer", "released"),
    [
        ("imagenet_resnet_mini", "bn1", f"{RESNET}:_BatchNorm"),
        ("imagenet_resnet_mini", "layer2.0.conv2", f"{RESNET}:_SameConvolution"),
        ("wmt_mini", "encoder", "torch.nn.modules.container:ModuleDict"),
        ("wmt_mini", "encoder.encoder", "torch.nn.modules.module:Module"),
    ],
)
def test_checkpoints_know_a_layer_by_the_class_that_it_had_in_release_0_1(name, layer, released):
    model = make_workload(name, "pytorch").build_model()
    assert names.is_same_class(released, names.name_of(model.get_submodule(layer)))
    assert not names.is_same_class(released, names.name_of(model))
