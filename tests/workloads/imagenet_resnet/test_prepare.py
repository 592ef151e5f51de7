"""ImageNet and ImageNet-v2 from each of their sources."""

import dataclasses
import functools
import hashlib
import http.server
import lzma
import shutil
import threading

import numpy as np
import pytest

from algorithmic_efficiency.data import test_set
from algorithmic_efficiency.data.recipe import Download
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.workloads._imagenet import conversion, decoding, prepare, records
from algorithmic_efficiency.workloads._imagenet import sources as image_sources
from tests.data import sources
from tests.harness import make_pipeline
from tests.support import external
from tests.workloads.imagenet_resnet import files

NAME = "imagenet_resnet"
SPEC = registry.workload(NAME)
TRAIN, VALIDATION, V2 = files.train_images(), files.validation_images(), files.v2_images()
V2_FOLDER, V2_TAR = "imagenetv2-matched-frequency-format-val", "imagenetv2-matched-frequency.tar.gz"
FIRST = "train/n01751748/n01751748_0.JPEG"


def contents(data, split):
    images = records.Split(data, split)
    return sorted((label, images.read(i)) for i, label in enumerate(images.labels.tolist()))


def below(prefix, found):
    return {f"{prefix}/{name}": content for name, content in found.items()}


def tfds_folder(prefix="imagenet/jax"):
    splits = {"train": files.contents(TRAIN), "validation": files.contents(VALIDATION)}
    return files.tfds_folder("imagenet2012", f"{prefix}/imagenet2012/5.1.0", splits)


def v2_tfds_folder():
    folder = "imagenet/pytorch/imagenet_v2/matched-frequency/3.0.0"
    return files.tfds_folder("imagenet_v2", folder, {"test": files.contents(V2)})


def half_unpacked():
    tars = {f"train/{name}.tar": files.tar(images) for name, images in TRAIN.items()}
    return tars | below("val", files.flat(VALIDATION))


LITTER = {"train/.DS_Store": b"", "train/n01751748/._n01751748_0.JPEG": b"", "val/valprep.sh": b""}


@pytest.mark.parametrize(
    ("make", "given"),
    [
        (lambda: files.folders() | LITTER | {"train/n01751748/Thumbs.db": b""}, ""),
        (lambda: below("imagenet/pytorch", files.folders() | files.archives()), ""),
        (lambda: below("imagenet", files.folders()), ""),
        (files.archives, ""),
        (files.archives, "ILSVRC2012_img_train.tar"),
        (half_unpacked, ""),
        (tfds_folder, ""),
        (tfds_folder, "imagenet/jax"),
        (tfds_folder, "imagenet/jax/imagenet2012/5.1.0"),
    ],
)
def test_every_source_gives_the_same_images_and_none_is_copied(tmp_path, make, given):
    data = sources.prepare(NAME, files.write(tmp_path / "raw", make()) / given, tmp_path / "data")
    assert contents(data, "train") == files.contents(TRAIN)
    assert contents(data, "validation") == files.contents(VALIDATION)
    assert sum(data.array(name).nbytes for name in data.names) < 120 * (12 + 3)
    assert "12 train images, not 1,281,167" in data.unofficial_reason
    assert make_pipeline(NAME, data).num_outputs == 1000


def test_worker_processes_give_the_same_index(tmp_path, monkeypatch):
    raw = files.write(tmp_path / "raw", files.archives())
    alone = sources.prepare(NAME, raw, tmp_path / "alone")
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "2")
    assert sources.prepare(NAME, raw, tmp_path / "two").content_hash == alone.content_hash


@pytest.mark.parametrize(
    "make",
    [
        lambda: files.flat(V2, V2_FOLDER),
        lambda: {V2_TAR: files.tar(files.flat(V2, V2_FOLDER))},
        lambda: {V2_TAR: files.tar(files.flat(V2, V2_FOLDER), "w:gz")},
        v2_tfds_folder,
    ],
)
def test_v2_is_the_test_set_from_any_source(tmp_path, make):
    data = sources.open_data(NAME, files.write(tmp_path, files.folders() | make()))
    both = test_set.attach(SPEC, prepare, data, tmp_path, None)
    assert contents(both.test, "test") == files.contents(V2)
    assert "4 test images, not 10,000" in both.unofficial_reason
    assert both.content_hash != data.content_hash
    shard = make_pipeline(NAME, both).assemble("test", np.arange(4), 4)
    assert sorted(shard["targets"]) == [0, 9, 10, 230]


def test_a_corrupt_xz_archive_is_named(tmp_path):
    packed = lzma.compress(files.tar(files.flat(V2, V2_FOLDER)))
    files.write(tmp_path, {V2_TAR: packed[:-200] + bytes(64) + packed[-136:]})
    data = sources.open_data(NAME, files.write(tmp_path, files.folders()))
    with pytest.raises(InputError, match="truncated or corrupt"):
        test_set.attach(SPEC, prepare, data, tmp_path, None)


def test_the_flag_names_another_test_set_and_official_data_needs_one(tmp_path):
    data = sources.open_data(NAME, files.write(tmp_path / "data", files.folders()))
    attach = functools.partial(test_set.attach, SPEC, prepare, data, tmp_path / "data")
    assert attach(None) is data
    with pytest.raises(InputError, match="nowhere is not a folder with imagenet_v2"):
        attach(str(tmp_path / "nowhere"))
    data.unofficial_reason = None
    with pytest.raises(InputError, match="download it with: algoeff data prepare"):
        attach(None)
    files.write(tmp_path / "data", files.flat(V2, V2_FOLDER))
    other = files.v2_images(seed=1)
    folder = (
        files.write(tmp_path, files.flat(other, "imagenetv2-top-images")) / "imagenetv2-top-images"
    )
    for _ in range(2):
        assert contents(attach(str(folder)).test, "test") == files.contents(other)
    assert "not matched-frequency" in attach(str(folder)).unofficial_reason


def test_v2_is_downloaded_for_official_data_only(tmp_path, monkeypatch):
    archive = files.tar(files.flat(V2, V2_FOLDER))
    served = files.write(tmp_path / "served", {V2_TAR: archive})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    data = sources.prepare(NAME, files.write(tmp_path / "raw", files.folders()), tmp_path)
    beside = functools.partial(test_set.prepare_beside, SPEC, prepare, data, tmp_path, None, None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        url, digest = f"http://127.0.0.1:{server.server_port}/{V2_TAR}", hashlib.sha256(archive)
        item = Download(url=url, size_bytes=len(archive), sha256=digest.hexdigest())
        recipe = dataclasses.replace(prepare.RECIPES["imagenet_v2"], downloads=[item])
        monkeypatch.setitem(prepare.RECIPES, "imagenet_v2", recipe)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert beside() is None
        data.unofficial_reason = None
        assert contents(beside(), "test") == files.contents(V2)
        server.shutdown()
    assert contents(beside(), "test") == files.contents(V2)


def test_only_a_whole_and_even_set_is_official(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "OFFICIAL_SIZES", {"train": 1000, "validation": 1000})
    image = files.encoded(files.picture(0, 8, 8))
    for name, labels in (("even", range(1000)), ("uneven", [0, *range(999)])):
        splits = {
            split: [(label, image) for label in labels] for split in conversion.OFFICIAL_SIZES
        }
        raw = files.write(tmp_path / name, files.tfds_folder("imagenet2012", "5.1.0", splits))
        reason = sources.prepare(NAME, raw, tmp_path / f"{name} data").unofficial_reason
        assert reason is None if name == "even" else "other labels in the validation" in reason


def test_other_classes_are_numbered_in_order_and_have_no_test_set(tmp_path):
    image = files.encoded(files.picture(0))
    names = "train/dog/a.jpg", "train/cat/a.jpg", "val/dog/b.jpg"
    data = sources.open_data(NAME, files.write(tmp_path, dict.fromkeys(names, image)))
    assert contents(data, "validation") == [(1, image)]
    assert make_pipeline(NAME, data).num_outputs == 2
    assert "not ImageNet, which has no class cat" in data.unofficial_reason
    with pytest.raises(InputError, match="other classes than imagenet_v2"):
        test_set.attach(SPEC, prepare, data, tmp_path, str(tmp_path))


def changed(found, fragment, change):
    (name, *_) = (name for name in found if fragment in name)
    return {k: v for k, v in (found | {name: change(found[name])}).items() if v is not None}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: changed(files.folders(), FIRST, lambda b: b[:-200]), f"{FIRST}: .*truncated"),
        (lambda: changed(files.folders(), FIRST, lambda b: b""), f"{FIRST}: it is neither"),
        (lambda: files.flat(TRAIN, "train"), "no val folder"),
        (lambda: files.folders() | {"val/cat/a.jpg": b"x"}, "has the class cat"),
        (lambda: files.folders() | {"val/a.jpg": b"x"}, "a.jpg has no class"),
        (lambda: files.flat(VALIDATION, "val") | {"train/n01751748/a.txt": b""}, "holds no JPEG"),
        (lambda: changed(files.archives(), "train", lambda b: b[:15000]), "truncated or corrupt"),
        (lambda: changed(files.archives(), "val", lambda b: b[:900]), "truncated or corrupt"),
        (lambda: changed(tfds_folder(), "train.tf", lambda b: b[:-9]), "00002 is cut short"),
        (lambda: changed(tfds_folder(), "train.tf", lambda b: b""), "0 records, not the 6"),
        (lambda: changed(tfds_folder(), "train.tf", lambda b: None), "00002 is missing"),
        (lambda: changed(tfds_folder(), "json", lambda b: b.replace(b"tfr", b"r")), "in place"),
    ],
)
def test_a_fault_is_named_at_preparation(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        sources.prepare(NAME, files.write(tmp_path / "raw", make()), tmp_path / "data")
    assert not (tmp_path / "data" / "algoeff" / "imagenet").exists()


@pytest.mark.parametrize(
    ("module", "limit"), [(decoding, "MAX_PIXELS"), (image_sources, "MAX_FILE_BYTES")]
)
def test_an_image_beyond_a_limit_is_refused(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(InputError, match=r"JPEG.* the limit"):
        sources.prepare(NAME, files.write(tmp_path / "raw", files.folders()), tmp_path / "data")


def test_preparation_continues_once_the_bad_file_is_mended(tmp_path, monkeypatch):
    last = "train/n09193705/n09193705_3.JPEG"
    raw = files.write(tmp_path / "raw", files.folders() | {last: b"<html>"})
    with pytest.raises(InputError, match=last):
        sources.prepare(NAME, raw, tmp_path / "data")
    files.write(raw, {last: files.folders()[last]})
    examine, seen = decoding.examine, []
    monkeypatch.setattr(decoding, "examine", lambda content: seen.append(1) or examine(content))
    assert contents(sources.prepare(NAME, raw, tmp_path / "data"), "train") == files.contents(TRAIN)
    assert len(seen) == 4


def test_data_may_move_as_a_whole_and_a_lost_or_changed_image_is_noticed(tmp_path):
    sources.prepare(NAME, files.write(tmp_path / "old" / "raw", files.folders()), tmp_path / "old")
    folder = (tmp_path / "old").rename(tmp_path / "new")
    images = records.Split(sources.open_data(NAME, folder), "train")
    assert images.read(0) == files.folders()[FIRST]
    files.write(folder / "raw", {FIRST: files.encoded(files.picture(99, 40))})
    with pytest.raises(InputError, match=f"{FIRST} has changed"):
        images.read(0)
    shutil.rmtree(folder / "raw")
    with pytest.raises(InputError, match=r"cannot be read.*--overwrite"):
        make_pipeline(NAME, sources.open_data(NAME, folder))


def test_a_run_notices_an_image_that_was_added(tmp_path):
    sources.open_data(NAME, files.write(tmp_path, files.folders()))
    files.write(tmp_path, {"train/n01751748/new.JPEG": files.folders()[FIRST]})
    assert sources.open_data(NAME, tmp_path).info["examples"]["train"] == 13


@pytest.mark.parametrize("name", ["imagenet_resnet", "imagenet_vit"])
def test_real_oddities_train(tmp_path, name):
    from tests.workloads.imagenet_resnet.test_pipeline import batches

    for split in ("train", "val"):
        (tmp_path / split).symlink_to(external("data/imagenet-layout/odd"))
    pipeline = make_pipeline(name, sources.open_data(name, tmp_path))
    assert np.isfinite(batches(pipeline, 1)[0]["inputs"]).all()
    shard = pipeline.assemble("validation", np.arange(4), 4)
    assert shard["targets"].tolist() == [130] * 4
    # All four were made from one photo.
    assert np.ptp(shard["inputs"].mean(axis=(1, 2)), axis=0).max() < 0.1
