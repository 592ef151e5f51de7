"""From generated files in fastMRI's layout to batches."""

import io
import tarfile

import numpy as np
import pytest

from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.fastmri import kspace
from tests.data import sources
from tests.harness import make_pipeline
from tests.support import GOLDEN
from tests.workloads.fastmri import files

REFERENCE = np.load(GOLDEN / "workloads" / "fastmri_preprocessing.npz")


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """As a run finds and converts the official set-up's folder."""
    folder = files.write_sets(tmp_path_factory.mktemp("data") / "fastmri")
    (folder / "knee_singlecoil_val" / "._file1000000.h5").write_text("left by macOS")
    return sources.open_data("fastmri_tanh", folder)


def test_the_evaluation_mask_matches_the_reference():
    np.testing.assert_array_equal(kspace.evaluation_uniforms(1024), REFERENCE["eval_uniforms"])
    for width in (368, 372):
        found = kspace.mask(kspace.evaluation_uniforms(width))
        np.testing.assert_array_equal(found, REFERENCE[f"w{width}/mask"])


def test_batches_match_the_reference(official):
    assert official.info["examples"] == {"train": 3, "validation": 2, "test": 1}
    assert "3 / 2 / 1 slices" in official.unofficial_reason
    batch = make_pipeline("fastmri", official).assemble("validation", np.arange(2), 3)
    for row, width in enumerate((368, 372)):
        for name in ("inputs", "targets"):
            expected = REFERENCE[f"w{width}/{name}_strided"]
            np.testing.assert_allclose(batch[name][row, ::5, ::5], expected, atol=1e-4)
        for name in ("mean", "std"):
            assert batch[name][row] == pytest.approx(REFERENCE[f"w{width}/{name}"], rel=1e-5)
    assert batch["volume_max"].tolist() == [1, 2, 0]
    assert batch.pop("weights").tolist() == [True, True, False]
    assert all(array.dtype == np.float32 and not array[2].any() for array in batch.values())


@pytest.mark.parametrize("shape", [(640, 321), (641, 368)])
def test_odd_sizes_give_the_plain_transform(shape):
    scan = files.noise(700)[0].T[: shape[0], : shape[1]]
    uniforms = kspace.training_uniforms(0, 0, shape[1])
    whole = np.fft.fftshift(
        np.fft.ifft2(np.fft.ifftshift(scan * kspace.mask(uniforms)), norm="ortho")
    )
    expected = np.abs(whole[(shape[0] - 320) // 2 :, (shape[1] - 320) // 2 :][:320, :320])
    found = kspace.undersampled_image(kspace.image_rows(scan, 320), uniforms)
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_a_training_slice_has_its_own_mask_in_every_epoch(official):
    def images(seed, workers):
        pipeline = make_pipeline("fastmri", official)
        pipeline.workers = Workers(workers)
        queue = InputQueue(pipeline, seed=seed, batch_size=9, sharding=Sharding(), place=dict)
        return [image.tobytes() for image in next(queue)["inputs"]]

    # The three slices have the same k-space.
    assert len(set(images(0, 0))) == 3
    assert images(0, 0) == images(0, 2)
    assert not set(images(0, 0)) & set(images(1, 0))


def test_training_masks_keep_a_quarter():
    masks = np.array([kspace.mask(kspace.training_uniforms(5, n, 372)) for n in range(500)])
    assert masks.mean() == pytest.approx(0.25, abs=0.003)
    assert np.flatnonzero(masks.all(axis=0)).tolist() == list(range(172, 201))


@pytest.mark.parametrize("batch_size", [2, 8])
def test_the_shuffle_is_that_of_a_buffer_of_16_batches(batch_size):
    pipeline = make_pipeline("fastmri_mini")
    pipeline.batch_size = batch_size
    (order,) = pipeline.order(0, 0, 0)
    np.testing.assert_array_equal(np.sort(order), np.arange(pipeline.size("train")))
    assert (order - np.arange(len(order))).max() == 16 * batch_size - 1


def pack(folder, name, suffix, extra=()):
    options = {"preset": 0} if suffix == ".xz" else {}
    path = folder.parent / f"knee_singlecoil_{name}.tar{suffix}"
    with tarfile.open(path, f"w:{suffix[1:]}", **options) as archive:
        for file in sorted((folder / f"singlecoil_{name}").iterdir(), reverse=True):
            archive.add(file, f"singlecoil_{name}/{file.name}")
        for member in extra:
            archive.addfile(member, io.BytesIO())
    return path


def test_archives_give_the_same_data_and_a_finished_one_is_not_unpacked_again(tmp_path):
    # Noise would take seconds to compress.
    ramp = np.tile(np.arange(320, dtype=np.float32), (1, 320, 1))
    arrays = {"kspace": ramp.astype(np.complex64), "reconstruction_esc": ramp}
    official = sources.open_data("fastmri", files.write_sets(tmp_path / "official", **arrays))
    unpacked = files.write_sets(tmp_path / "raw" / "unpacked", prefix="", **arrays)
    link = tarfile.TarInfo("singlecoil_val/link.h5")
    link.type, link.linkname = tarfile.SYMTYPE, "file1000000.h5"
    pack(unpacked, "train", ".xz")
    val = pack(unpacked, "val", "", [link, tarfile.TarInfo("../notes.txt")])
    whole = val.read_bytes()
    val.write_bytes(whole[:3_000_000])
    with pytest.raises(InputError, match=r"knee_singlecoil_val\.tar is truncated"):
        sources.prepare("fastmri", val.parent, tmp_path)
    assert len(list(tmp_path.glob("algoeff/.fastmri.scratch/*train*/*.h5"))) == 1
    val.write_bytes(whole)
    assert sources.prepare("fastmri", val.parent, tmp_path).content_hash == official.content_hash
    assert sources.leftovers(tmp_path) == ["fastmri"]
    assert (
        sources.prepare("fastmri", unpacked, tmp_path / "b").content_hash == official.content_hash
    )


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"reconstruction_esc": None}, "it has no reconstruction_esc"),
        ({"kspace": np.ones((1, 2, 320, 320), np.complex64)}, "its kspace is complex64 of shape"),
        ({"kspace": np.ones((1, 320, 2049), np.complex64)}, "The limit is"),
        ({"kspace": np.zeros((1, 320, 320), np.complex64)}, "no signal"),
        ({"kspace": np.full((1, 320, 320), np.nan, np.complex64)}, "NaN or infinity"),
        ({"reconstruction_esc": np.ones((2, 320, 320))}, "its reconstruction_esc is float64 of"),
        ({"maximum": "high"}, "`max` is not a number"),
        (None, "truncated, corrupt or not HDF5"),
    ],
)
def test_a_wrong_volume_is_named(tmp_path, replaced, message):
    bad = files.write_sets(tmp_path) / "knee_singlecoil_train" / "file0.h5"
    files.write_volume(bad, **replaced or {})
    if replaced is None:
        bad.write_bytes(bad.read_bytes()[:100_000])
    with pytest.raises(InputError, match=rf"file0\.h5 .*{message}"):
        sources.prepare("fastmri", tmp_path, tmp_path)


def test_a_missing_set_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no download.*https://fastmri\.med\.nyu\.edu"):
        sources.prepare("fastmri", None, tmp_path)
    files.write_volume(tmp_path / "singlecoil_train" / "file0.h5")
    with pytest.raises(InputError, match="lacks knee_singlecoil_val"):
        sources.prepare("fastmri", tmp_path, tmp_path)
    files.write_volume(tmp_path / "singlecoil_val" / "file1.h5")
    with pytest.raises(InputError, match="1 train and 1 val volumes"):
        sources.prepare("fastmri", tmp_path, tmp_path)
