"""The reference outputs that ship with the package are current, and notice a wrong kernel."""

import math

import numpy as np
import pytest

from algorithmic_efficiency.doctor import references
from benchmarks.doctor_references import describe_inputs
from tests.harness import MINIS, make_backend

STORED = references.load()
REMEDY = "If the change is meant, run: python -m benchmarks.doctor_references"


def exceeded(mini):
    got = references.compute(mini, STORED[mini], "pytorch", make_backend("pytorch"))
    errors = references.errors(got, STORED[mini]["pytorch"])
    return {kind for kind, (error, _) in errors.items() if error > references.TOLERANCES[kind]}


@pytest.mark.parametrize("mini", MINIS)
def test_the_references_are_current(mini):
    """JAX takes a minute to compile them, so test_command.py has its half."""
    now, stored = describe_inputs(mini), STORED[mini]
    assert now == {"num_outputs": stored["num_outputs"], "batch": stored["batch"]}, REMEDY
    assert not exceeded(mini), REMEDY


@pytest.mark.parametrize(
    ("mini", "function"),
    [("imagenet_resnet_mini", "conv2d"), ("wmt_mini", "linear"), ("ogbg_mini", "linear")],
)
def test_a_kernel_that_drops_to_bfloat16_is_noticed(monkeypatch, mini, function):
    from torch.nn import functional

    exact = getattr(functional, function)
    monkeypatch.setattr(functional, function, lambda *a, **k: exact(*a, **k).bfloat16().float())
    assert "outputs" in exceeded(mini)


def test_a_wrong_backward_pass_alone_is_noticed(monkeypatch):
    from torch.nn import functional

    exact = functional.ctc_loss

    def with_reversed_gradient(*arguments, **options):
        losses = exact(*arguments, **options)
        return 2 * losses.detach() - losses

    monkeypatch.setattr(functional, "ctc_loss", with_reversed_gradient)
    assert exceeded("librispeech_deepspeech_mini") == {"gradients"}


@pytest.mark.parametrize("got", [{"a": [1, 1], "b": [np.nan, 1]}, {"a": [1, 1]}])
def test_nan_and_a_missing_gradient_are_errors(got):
    expected = {"gradients": {"a": [1, 1], "b": [1, 1]}}
    assert references.errors({"gradients": got}, expected) == {"gradients": (math.inf, "b")}
