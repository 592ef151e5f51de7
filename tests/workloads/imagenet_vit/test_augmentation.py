"""RandAugment against the reference and against Pillow, and mixup."""

import collections

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from algorithmic_efficiency.workloads._imagenet import MEAN, STDDEV
from algorithmic_efficiency.workloads.imagenet_vit import randaugment
from algorithmic_efficiency.workloads.imagenet_vit.randaugment import DEFINED, OPERATIONS, Chance
from tests.harness import make_pipeline
from tests.support import GOLDEN
from tests.workloads.imagenet_resnet import files
from tests.workloads.imagenet_resnet.test_pipeline import batches

REFERENCE = dict(np.load(GOLDEN / "workloads" / "imagenet_randaugment.npz"))
IMAGE = REFERENCE.pop("image")
PLUS, MINUS = Chance(1, 0.5, 0.5), Chance(-1, 0.5, 0.5)


@pytest.mark.parametrize("name", REFERENCE)
def test_an_operation_matches_the_reference(name):
    got = OPERATIONS["official_jax"][name](IMAGE.copy(), PLUS)[::4, ::4]
    strays = (np.abs(got.astype(int) - REFERENCE[name]) > 2).any(axis=-1).sum()
    assert strays <= (5 if name.startswith(("rotate", "shear")) else 0)


def test_contrast_and_solarize_are_as_defined_unless_the_faults_are_asked_for():
    expected = np.asarray(ImageEnhance.Contrast(Image.fromarray(IMAGE)).enhance(1.9), int)
    np.testing.assert_allclose(DEFINED["contrast"](IMAGE, PLUS), expected, atol=2)
    np.testing.assert_array_equal(DEFINED["solarize"](IMAGE, PLUS), IMAGE)
    np.testing.assert_array_equal(OPERATIONS["official_jax"]["solarize"](IMAGE, PLUS), 255 - IMAGE)


@pytest.mark.parametrize("name", ["rotate", "shear_x", "shear_y", "translate_x", "translate_y"])
def test_the_other_sign_moves_back(name):
    y, x = np.mgrid[:224, :224]
    places = np.dstack([x, y, 0 * x]).astype(np.uint8)
    back = DEFINED[name](DEFINED[name](places, PLUS), MINUS)
    kept = back[..., 2] == 0
    assert 0.5 < kept.mean() < 0.9 and (back[~kept] == 128).all()
    np.testing.assert_allclose(back[kept], places[kept].astype(int), atol=1)


def test_cutout_is_cut_off_at_the_border():
    expected = np.zeros((224, 224, 3), np.uint8)
    got = DEFINED["cutout"](expected.copy(), Chance(1, 10.5 / 224, 0.5))
    expected[:50, 72:152] = 128
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
def test_a_constant_channel_is_left_alone(name):
    image = IMAGE.copy()
    image[..., 1] = 77
    assert (DEFINED[name](image, PLUS)[..., 1] == 77).all()


def test_two_of_sixteen_operations_are_drawn_uniformly_and_independently():
    calls = []
    operations = [
        lambda image, chance, n=n: calls.append((n, chance.sign)) for n in range(len(DEFINED))
    ]
    for uniforms in np.random.RandomState(0).rand(4000, randaugment.RANDOM_NUMBERS):
        randaugment.apply(None, operations, uniforms)
    counts = collections.Counter(calls)
    assert len(counts) == 32 and 190 < min(counts.values()) < max(counts.values()) < 310
    assert 190 < sum(a[0] == b[0] for a, b in zip(calls[::2], calls[1::2], strict=True)) < 310


def test_mixup_mixes_images_and_labels_alike_with_the_example_before(tmp_path, monkeypatch):
    greys = [(n, files.encoded(Image.new("L", (9, 9), 20 * n), "PNG")) for n in range(12)]
    pipeline = make_pipeline("imagenet_vit_mini", files.prepared(tmp_path / "data", greys, 12))
    monkeypatch.setitem(OPERATIONS, "defined", {"nothing": lambda image, _: image})
    shares = []
    for epoch, batch in enumerate(batches(pipeline, 200)):
        own = np.eye(12)[next(pipeline.order(5, epoch, 0))]
        shares.append(share := (batch["targets"] * own)[0].sum())
        mixed = share * own + (1 - share) * np.roll(own, 1, axis=0)
        np.testing.assert_allclose(batch["targets"], mixed, atol=1e-6)
        # Truncation to 8 bits may take a level.
        pixels = (batch["inputs"] * STDDEV + MEAN).mean(axis=(1, 2, 3))
        np.testing.assert_allclose(pixels, mixed @ (20 * np.arange(12)), atol=1)
    # Beta(0.2, 0.2) has a mean of 1/2 and a variance of 1/5.6.
    assert np.mean(shares) == pytest.approx(0.5, abs=0.1)
    assert np.var(shares) == pytest.approx(1 / 5.6, abs=0.02)
    assert pipeline.assemble("train", np.arange(2), 2)["targets"].tolist() == [0, 1]


def test_training_images_are_augmented(tmp_path):
    grey = files.encoded(Image.new("L", (9, 9), 40), "PNG")
    pipeline = make_pipeline("imagenet_vit_mini", files.prepared(tmp_path / "data", [(0, grey)]))
    (batch,) = batches(pipeline, 1, batch_size=64)
    assert (batch["inputs"] * STDDEV + MEAN).max() > 127
