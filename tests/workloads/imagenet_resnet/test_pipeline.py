"""Decoding, cropping and resizing, and the threads that share the work."""

import io
import threading

import numpy as np
import pytest
from PIL import Image

from algorithmic_efficiency.data import prefetch
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.workloads._imagenet import MEAN, STDDEV, crops, decoding
from tests.harness import make_pipeline
from tests.support import GOLDEN
from tests.workloads.imagenet_resnet import files


def batches(pipeline, count=2, **settings):
    settings = {"seed": 5, "batch_size": 12, "sharding": Sharding(), **settings}
    queue = InputQueue(pipeline, place=lambda batch: batch, **settings)
    found = [next(queue) for _ in range(count)]
    queue.close()
    return found


def test_the_evaluation_image_matches_the_reference(tmp_path):
    reference = np.load(GOLDEN / "workloads" / "imagenet_eval_crop.npz")
    data = files.prepared(tmp_path / "data", [(7, reference["jpeg"].tobytes())])
    top, left, side = reference["crop_top_left_side"]
    windows = crops.central_windows(data.array("test/headers")[:, :2])
    assert windows.tolist() == [[top, left, side, side]]
    shard = make_pipeline("imagenet_resnet", data).assemble("validation", np.arange(1), 2)
    np.testing.assert_allclose(shard["inputs"][0, ::4, ::4], reference["inputs_strided"], atol=0.08)
    assert not shard["inputs"][1].any()
    assert (shard["targets"].tolist(), shard["weights"].tolist()) == ([7, 0], [True, False])


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (17, 20), (32, 32), (90, 61)])
def test_resizing_is_the_bicubic_of_jax_without_antialiasing(shape):
    import jax

    pixels = np.random.RandomState(0).randint(256, size=(*shape, 3), dtype=np.uint8)
    expected = jax.image.resize(pixels.astype(np.float32), (32, 32, 3), "cubic", antialias=False)
    np.testing.assert_allclose(crops.resize(pixels, 32, False), expected, atol=5e-3)
    np.testing.assert_allclose(crops.resize(pixels, 32, True), expected[:, ::-1], atol=5e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (20, 7), (300, 411)])
def test_resizing_gives_the_same_bits_without_scipys_private_kernel(shape, monkeypatch):
    pixels = np.random.RandomState(0).randint(256, size=(400, 500, 3), dtype=np.uint8)
    window = pixels[3 : 3 + shape[0], 5 : 5 + shape[1]]
    assert crops._csr_matvecs is not None
    direct = crops.resize(window, 224, True)
    monkeypatch.setattr(crops, "_csr_matvecs", None)
    np.testing.assert_array_equal(crops.resize(window, 224, True), direct)


def one_window(random, height, width):
    """The benchmark's sampler, one attempt at a time."""
    for _ in range(10):
        ratio = random.uniform(3 / 4, 4 / 3)
        heights = np.arange(1, height + 1)
        widths = np.rint(heights * ratio)
        h = random.choice(heights[(widths <= width) & (heights * widths >= 0.08 * height * width)])
        if h * (w := round(h * ratio)) >= 0.1 * height * width:
            return random.randint(height - h + 1), random.randint(width - w + 1), h, w
    raise AssertionError("ten failures are too unlikely")


@pytest.mark.parametrize("size", [(375, 500), (500, 333)])
def test_random_windows_are_distributed_as_the_plain_sampler_draws_them(size):
    from scipy.stats import ks_2samp

    random = np.random.RandomState(0)
    ours = crops.random_windows(
        np.tile(size, (20_000, 1)), random.rand(20_000, crops.RANDOM_NUMBERS)
    )
    plain = np.array([one_window(random, *size) for _ in range(3000)])
    for measure in (*np.eye(4), [0, 0, 1, -1], [1, 0, 1, 0], [0, 1, 0, 1]):
        assert ks_2samp(ours @ measure, plain @ measure).pvalue > 1e-3, measure


def test_windows_lie_inside_any_image_and_fall_back_to_the_centre():
    random = np.random.RandomState(0)
    sizes = np.vstack([random.randint(1, limit, (5000, 2)) for limit in (6, 9000)] + [[[20, 900]]])
    windows = crops.random_windows(sizes, random.rand(len(sizes), crops.RANDOM_NUMBERS))
    assert (windows[:, :2] >= 0).all() and (windows[:, 2:] >= 1).all()
    assert (windows[:, :2] + windows[:, 2:] <= sizes).all()
    assert windows[-1].tolist() == [2, 442, 17, 17]


def with_thumbnail():
    small = files.encoded(files.picture(1, 8, 8))
    return {"exif": b"Exif\0\0" + small}


@pytest.mark.parametrize(
    ("mode", "options", "is_plain"),
    [
        ("RGB", {}, True),
        ("RGB", {"subsampling": 0}, True),
        ("RGB", {"progressive": True}, True),
        ("RGB", {"restart_marker_rows": 1}, True),
        ("RGB", {"progressive": True, "restart_marker_blocks": 3}, True),
        ("RGB", with_thumbnail(), True),
        ("L", {}, True),
        ("CMYK", {}, False),
        ("RGBA", {"file_format": "PNG"}, False),
        ("P", {"file_format": "PNG"}, False),
    ],
)
def test_the_first_rows_of_any_file_are_those_that_pillow_gives(mode, options, is_plain):
    noise = np.random.RandomState(0).randint(256, size=(131, 70, 3), dtype=np.uint8)
    content = files.encoded(Image.fromarray(noise).convert(mode), **options)
    header = decoding.examine(content)
    assert (*header[:2], bool(header.height_at)) == (131, 70, is_plain)
    whole = decoding.decode(content, header, 131)
    expected = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
    np.testing.assert_allclose(whole, expected.astype(int), atol=2)
    for rows in range(1, 131):
        np.testing.assert_array_equal(decoding.decode(content, header, rows)[:rows], whole[:rows])


def test_sixteen_bit_grey_is_scaled():
    content = files.encoded(Image.fromarray(np.full((4, 4), 0x4000, np.uint16)), "PNG")
    assert (decoding.decode(content, decoding.examine(content), 4) == 0x40).all()


def test_a_training_image_is_a_random_window_that_is_mirrored_half_the_time(tmp_path):
    y, x = np.mgrid[:200, :250]
    ramps = Image.fromarray(np.dstack([x, y, 0 * x]).astype(np.uint8))
    data = files.prepared(tmp_path / "data", [(3, files.encoded(ramps, "PNG"))])
    (batch,) = batches(make_pipeline("imagenet_resnet_mini", data), 1, batch_size=400)
    pixels = batch["inputs"] * STDDEV + MEAN
    widths, heights = (pixels[:, -1, -1, :2] - pixels[:, 0, 0, :2]).T * 32 / 31
    assert 160 < (widths < 0).sum() < 240
    assert np.abs(widths / heights) == pytest.approx(np.full(400, 1.04), abs=0.32)
    areas = np.abs(widths) * heights / (200 * 250)
    assert 0.095 < areas.min() < 0.12 and 0.85 < areas.max() < 1.01
    assert (batch["targets"] == 3).all()


@pytest.mark.parametrize("name", ["imagenet_resnet_mini", "imagenet_vit_mini"])
def test_batches_depend_on_the_seed_and_not_on_workers_or_devices(name):
    pipeline = make_pipeline(name)
    expected = batches(pipeline)
    evaluated = pipeline.assemble("validation", np.arange(9), 12)
    assert not np.array_equal(batches(pipeline, seed=6)[0]["inputs"], expected[0]["inputs"])
    pipeline.workers = prefetch.Workers(5)
    np.testing.assert_equal(batches(pipeline, workers=2, sharding=Sharding(4, range(4))), expected)
    np.testing.assert_equal(pipeline.assemble("validation", np.arange(9), 12), evaluated)
    pipeline.workers.close()


def test_workers_work_side_by_side_and_pass_on_an_error():
    workers, meeting = prefetch.Workers(3), threading.Barrier(3, timeout=60)
    workers.each(lambda row: meeting.wait(), 6)
    with pytest.raises(ZeroDivisionError):
        workers.each(lambda row: 1 / (row - 4), 9)
    workers.close()


def test_a_rank_gets_its_share_of_the_cores():
    shared, elsewhere = ("a", frozenset(range(96))), ("b", frozenset(range(96)))
    assert prefetch.default_workers(shared, [shared] * 8 + [elsewhere] * 8) == 12
    bound = [("a", frozenset(range(first, first + 6))) for first in range(0, 48, 6)]
    assert prefetch.default_workers(bound[3], bound) == 6
    assert prefetch.default_workers(shared, [shared]) == 32
    assert prefetch.default_workers(bound[0], bound[:1] * 20) == 1
