"""The front end, SpecAugment, dropout, the LSTM and the loss, beyond the reference outputs."""

import math

import numpy as np
import pytest

from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.workloads._librispeech import SpeechConfig, features
from tests.harness import FRAMEWORKS, key, make_workload
from tests.support import GOLDEN
from tests.workloads.librispeech import case
from tests.workloads.reference import EVAL, TRAIN

BASES = ["librispeech_conformer", "librispeech_deepspeech"]


@pytest.fixture(params=FRAMEWORKS)
def on_device(request):
    """Calls a function with the framework's namespace and arrays, and gives NumPy arrays."""
    workload = make_workload("librispeech_conformer_mini", request.param)

    def call(function, *arrays):
        if request.param == "jax":
            import jax

            result = jax.jit(lambda *placed: function(jax.numpy, *placed))(*arrays)
        else:
            import torch

            result = function(torch, *workload.backend.place(arrays))
        return workload.backend.to_host(result)

    call.workload = workload
    return call


def test_log_mel_features_match_the_reference(on_device):
    def front_end(xp, fixed, *inputs):
        frames, real = features.windowed_frames(xp, fixed, *inputs)
        return features.log_mel(xp, fixed, features.power_spectrum(xp, frames)), real

    wanted = np.load(GOLDEN / "workloads" / "librispeech_conformer.npz")
    inputs = wanted["input/inputs"], wanted["input/input_paddings"]
    values, real = on_device(front_end, features.constants(), *inputs)
    np.testing.assert_allclose(values, wanted["mel_features"], rtol=2e-5, atol=1e-4)
    np.testing.assert_array_equal(1 - real, wanted["mel_paddings"])


def test_spec_augment_follows_its_definition(on_device):
    config, lengths = SpeechConfig(time_masks=3), [400, 133, 19, 0]
    real = (np.arange(400) < np.array(lengths)[:, None]).astype(np.float32)
    draws = np.random.RandomState(0).rand(2, 4, 5, 1).astype(np.float32)
    draws[:, 0, [0, 3]] = 0.999
    wanted = np.ones((4, 400, 80), np.float32)
    for row, frames in enumerate(lengths):
        for mask, (u, v) in enumerate(draws[:, row, :, 0].T):
            view, extent, widest = (
                (wanted[row], frames, frames / 20) if mask < 3 else (wanted[row].T, 80, 27)
            )
            width = int(widest * u)
            start = int(v * (extent - width + 1))
            view[start : start + width] = 0

    def augment(xp, values, real, draws):
        return features.spec_augment(xp, config, values, real, lambda shape: draws.reshape(shape))

    np.testing.assert_array_equal(on_device(augment, np.ones_like(wanted), real, draws), wanted)


def test_loss_of_masked_filler_and_unalignable_rows(on_device):
    # Uniform logits over 4 ids. One label has 3 paths through 2 frames, and (1, 1) has none.
    labels = np.array([[1, 0], [1, 2], [1, 1], [0, 0], [3, 0]], np.float32)
    logit_paddings = np.array([[0, 0, 1]] * 3 + [[1, 1, 1], [0, 0, 0]], np.float32)
    mask = np.array([1, 1, 1, 1, 0], np.float32)
    result = on_device(
        lambda _, *arguments: on_device.workload.loss_fn(*arguments),
        (labels, (labels == 0).astype(np.float32)),
        (np.zeros((5, 3, 4), np.float32), logit_paddings),
        mask,
    )
    wanted = [math.log(16 / 3), math.log(16), 1e5, 0, 0]
    np.testing.assert_allclose(result["per_example"], wanted, rtol=1e-6, atol=1e-6)
    assert result["n_valid_examples"] == 5


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_submissions_get_float32_values_and_paddings(framework):
    prepared = case.stand_in(np.array([[-32768, 7, 9]]), [2])
    workload = make_workload(BASES[0], framework, prepared)
    batch = workload.place(workload.pipeline.assemble("train", np.arange(1), 2))
    batch = workload.backend.to_host(batch)
    for name, width, values in (("inputs", 320_000, [-32768, 7]), ("targets", 256, [3, 4, 5, 2])):
        wanted = np.zeros((2, width), np.float32)
        wanted[0, : len(values)] = values
        np.testing.assert_array_equal(batch[name][0], wanted, strict=True)
        np.testing.assert_array_equal(batch[name][1], np.float32(wanted == 0), strict=True)


@pytest.mark.parametrize("base", BASES)
def test_what_is_random_in_training(base):
    workload = make_workload(f"{base}_mini", "pytorch")
    batch = workload.place(workload.pipeline.assemble("train", np.arange(4), 4))

    def logits(mode=TRAIN, seed=0, rate=None, **hyperparameters):
        model, _ = workload.init_model_fn(key(workload), **hyperparameters)
        workload.backend.seed(seed)
        outputs, _ = workload.model_fn(model, batch, None, mode, None, False, rate)
        return workload.backend.to_host(outputs[0]).tobytes()

    assert logits(EVAL, seed=0) == logits(EVAL, seed=1)
    # SpecAugment remains without dropout.
    assert logits(rate=0.0, seed=0) != logits(rate=0.0, seed=1)
    assert logits() == logits(rate=0.1, dropout_rate=0.5, aux_dropout_rate=0.5)
    rates = [(0.0, 0.0), (0.0, 0.5), (0.5, 0.0), (0.5, 0.5)]
    assert len({logits(dropout_rate=main, aux_dropout_rate=aux) for main, aux in rates}) == 4


def test_the_lstm_equals_a_packed_one_on_a_batch_that_is_mostly_padding():
    import torch
    from torch.nn.utils import rnn

    workload = make_workload("librispeech_deepspeech_mini", "pytorch")
    ours = workload.init_model_fn(key(workload))[0].lstms[0].lstm
    width, lengths = workload.model_config.width, torch.tensor([500, 37, 1])
    plain = torch.nn.LSTM(width, width // 2, bidirectional=True)
    plain.load_state_dict(ours.state_dict())
    values = 10 * torch.randn(3, 500, width)
    packed = rnn.pack_padded_sequence(values, lengths, batch_first=True)
    wanted, _ = rnn.pad_packed_sequence(plain(packed)[0], batch_first=True)
    real = (torch.arange(500) < lengths[:, None]).float()[..., None]
    torch.testing.assert_close(ours(values, real), wanted)


@pytest.mark.parametrize("base", BASES)
def test_pytorch_gradients_can_be_viewed_and_the_model_takes_autocast(base):
    import torch

    workload = make_workload(f"{base}_mini", "pytorch")
    model, _ = workload.init_model_fn(key(workload))
    batch = workload.place(workload.pipeline.assemble("train", np.arange(2), 2))
    with torch.autocast("cpu", torch.bfloat16):
        outputs, _ = workload.model_fn(model, batch, None, TRAIN, None, True)
        loss = workload.loss_fn(batch["targets"], outputs)["summed"]
    loss.backward()
    assert all(parameter.grad.view(-1).isfinite().all() for parameter in model.parameters())


def test_variants_have_the_settings_that_no_reference_output_shows():
    for name, facts in registry.workloads().items():
        if facts.dataset == "librispeech":
            found = facts.model.time_masks, facts.model.frequency_masks, facts.eval_batch_size
            assert found == ((15, 4, 128) if name.endswith("spec_aug") else (10, 2, 256)), name
