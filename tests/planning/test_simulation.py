"""The simulated devices count bytes exactly, and the search finds the fewest micro-batches."""

import pytest

from algorithmic_efficiency.backends import process_memory
from algorithmic_efficiency.errors import InputError
from tests.harness import write_submission
from tests.planning.support import GIB, estimate

# MNIST's MLP has 101,770 weights.
WEIGHT_BYTES = 4 * 101_770
SMALL_UNET = {"workload_options": "levels=1", "batch_size": 12, "eval_batch_size": 1}


def counting():
    from algorithmic_efficiency.memory.pytorch_tensors import CountingMode

    seen = []
    return CountingMode(seen.append), seen


def test_tensors_larger_than_the_machine_are_counted_and_take_no_memory():
    import torch

    (mode, seen), before = counting(), process_memory.peak_bytes()
    with mode:
        first = torch.ones(2**18, 2**18)
        view = (first @ first).relu_().T[1:]
        assert mode.live_bytes == 512 * GIB
        del first
        assert mode.live_bytes == 256 * GIB
        del view
    assert (mode.live_bytes, max(seen)) == (0, 512 * GIB)
    assert process_memory.peak_bytes() - before < GIB


def test_counters_keep_their_values_and_training_looks_healthy():
    import torch

    with counting()[0]:
        step = torch.tensor(0.0).add_(1).add_(1)
        loss = torch.randn(1000, 1000).square().mean()
        assert step.item() == 2
        assert loss.isfinite() and not loss.isnan() and loss.item() > 0


def test_shapes_that_do_not_match_are_still_an_error():
    import torch

    with counting()[0], pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.ones(300, 200) @ torch.ones(300, 200)


@pytest.mark.slow
def test_a_loop_that_waits_for_a_value_is_stopped():
    import torch

    with counting()[0], pytest.raises(InputError, match="does not compute"):
        error = torch.ones(1000, 1000).sum()
        while error.item() > 1e-3:
            pass


@pytest.mark.parametrize(
    ("framework", "algorithm", "copies"),
    # PyTorch keeps the gradients too. torch.optim makes its moments in the first step.
    [("pytorch", "torch.optim:Adam", 4), ("pytorch", "lion", 3), ("jax", "optax:adam", 3)],
)
def test_the_state_is_so_many_copies_of_the_weights(framework, algorithm, copies):
    found = estimate(algorithm, "mnist", framework)
    assert found["state_bytes"] == pytest.approx(copies * WEIGHT_BYTES, rel=0.001)
    assert found["training_bytes"] > found["state_bytes"]
    # A batch of 10,000 images, and the hidden layer's output.
    assert found["evaluation_bytes"] > 10_000 * (784 + 128) * 4


@pytest.mark.parametrize(
    ("framework", "step"),
    [
        ("pytorch", "import torch; assert torch.ones(2**30).cumsum(0).sum().item() > 0"),
        ("jax", "import jax; float(jax.jit(lambda x: jax.numpy.full(2**31, x))(1.0).nbytes)"),
    ],
)
def test_a_submissions_own_temporaries_count(tmp_path, framework, step):
    found = estimate(write_submission(tmp_path, step), "mnist", framework)
    assert found["training_bytes"] == pytest.approx(8 * GIB, rel=0.001)


def test_the_search_finds_the_fewest_micro_batches_that_fit():
    def unet(**options):
        return estimate("nadamw", "fastmri", "pytorch", **SMALL_UNET, **options)

    with_3 = unet(micro_batches=3)["training_bytes"]
    assert unet(micro_batches="auto", gib=with_3 / GIB)["micro_batches"] == 3
    assert unet(micro_batches="auto", gib=(with_3 - 1) / GIB)["micro_batches"] == 4


def test_the_point_with_the_largest_state_is_estimated():
    plain = {"learning_rate": 0.01, "one_minus_beta1": 0.1, "one_minus_beta2": 0.1}
    momentum = plain | {"use_momentum": True, "one_minus_momentum": 0.1}
    first, both = (
        estimate("shampoo", "mnist", "pytorch", points=points)["state_bytes"]
        for points in ([plain], [plain, momentum])
    )
    assert both - first == WEIGHT_BYTES


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["jit_adam", "pmap_adam"])
def test_official_jax_submissions_are_estimated(entry):
    path = f"tests/compat/entries/{entry}/submission.py"
    points = [
        {"learning_rate": 0.01, "label_smoothing": 0.1, "passed_dropout_rate": 0.1, "shown": 1}
    ]
    found = estimate(path, "mnist", "jax", devices=2, batch_size=4096, points=points)
    assert found["state_bytes"] == pytest.approx(3 * WEIGHT_BYTES, rel=0.01)
    assert found["training_bytes"] > 2048 * (784 + 128) * 4


@pytest.mark.slow
def test_an_official_pytorch_submission_recomputes_in_less_memory(tmp_path):
    step = """
        logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        loss = workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"]
        loss.backward()
        assert loss.detach().cpu().numpy() > 0
    """
    found = estimate(
        write_submission(tmp_path, step), "finewebedu_lm", "pytorch", gib=22, micro_batches="auto"
    )
    assert found["micro_batches"] == 2 and found["training_bytes"] < 22 * GIB


@pytest.mark.slow
def test_recomputing_saves_memory_in_jax():
    options = {"workload_options": "blocks=5", "batch_size": 64, "gib": 0}
    whole, recomputed = (
        estimate("nadamw", "imagenet_resnet", "jax", micro_batches=count, **options)
        for count in (1, 2)
    )
    assert recomputed["training_bytes"] < 0.6 * whole["training_bytes"]
