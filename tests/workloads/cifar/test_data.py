"""CIFAR-10 from each of its sources, and its augmentation."""

import pickle
import struct

import numpy as np
import pytest
from PIL import Image

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.cifar import MEAN, STDDEV
from tests.data import sources
from tests.harness import InMemory, make_pipeline
from tests.workloads.imagenet_resnet import files
from tests.workloads.imagenet_resnet.test_pipeline import batches

_RANDOM = np.random.RandomState(0)
ROWS = {
    name: (_RANDOM.randint(256, size=(10, 3072), dtype=np.uint8), _RANDOM.permutation(10).tolist())
    for name in ("data_batch_1", "data_batch_2", "test_batch")
}


def binary(prefix="cifar-10-batches-bin/"):
    return {
        f"{prefix}{name}.bin": np.column_stack([labels, rows]).astype(np.uint8).tobytes()
        for name, (rows, labels) in ROWS.items()
    }


def python2(rows, labels):
    """The instructions that Python 2 writes, as in the published files."""
    return (
        b"\x80\x02}q\x01(U\x0bbatch_labelq\x02U\x05batchU\x06labelsq\x04]q\x05("
        + b"".join(b"K" + bytes([label]) for label in labels)
        + b"eU\x04dataq\x06cnumpy.core.multiarray\n_reconstruct\n"
        + b"cnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        + b"(K\x01K\x0aM\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        + b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", rows.size)
        + rows.tobytes()
        + b"tbu."
    )


def python3(order, protocol):
    def dump(rows, labels):
        return pickle.dumps({b"data": np.asarray(rows, order=order), b"labels": labels}, protocol)

    return dump


def pickled(dump=python2, prefix="cifar10/cifar-10-batches-py/"):
    return {f"{prefix}{name}": dump(*content) for name, content in ROWS.items()}


def in_stored_order(split):
    names = [name for name in ROWS if name.startswith("test") == (split == "test")]
    rows, labels = (np.concatenate([ROWS[name][i] for name in names]) for i in (0, 1))
    order = sources.md5_order(split, range(len(rows)))
    return np.dstack(np.split(rows[order], 3, axis=1)).reshape(-1, 32, 32, 3), labels[order]


def tfds_folder():
    splits = {
        split: [
            (label, files.encoded(Image.fromarray(image), "PNG"))
            for image, label in zip(*in_stored_order(split), strict=True)
        ]
        for split in ("train", "test")
    }
    features = {"cifar10/cifar10/3.0.2/features.json": _FEATURES}
    return files.tfds_folder("cifar10", "cifar10/cifar10/3.0.2", splits) | features


_FEATURES = b"""{"pythonClassName": "tensorflow_datasets.core.features.features_dict.FeaturesDict",
"featuresDict": {"features": {}}}"""


@pytest.mark.parametrize(
    "make",
    [
        binary,
        pickled,
        lambda: pickled(python3("F", 4), ""),
        lambda: pickled(python3("F", 5)),
        lambda: pickled(python3("C", 2)),
        lambda: pickled(python3("C", 5)),
        lambda: {"cifar-10-binary.tar.gz": files.tar(binary("../../"), "w:gz")},
        lambda: {"cifar10/cifar-10-python.tar.gz": files.tar(pickled(), "w:gz")},
        tfds_folder,
    ],
)
def test_every_source_gives_the_same_splits(tmp_path, make):
    data = sources.open_data("cifar", files.write(tmp_path, make()))
    (images, labels), test = in_stored_order("train"), in_stored_order("test")
    expected = {"train": (images[:18], labels[:18]), "validation": (images[18:], labels[18:])}
    for split, arrays in (expected | {"test": test}).items():
        np.testing.assert_equal(
            (data.array(f"{split}/images"), data.array(f"{split}/labels")), arrays
        )
    assert "20 training and 10 test images, not 50,000" in data.unofficial_reason


def test_the_python_2_sample_is_what_numpy_unpickles():
    rows, labels = ROWS["test_batch"]
    loaded = pickle.loads(python2(rows, labels), encoding="bytes")
    np.testing.assert_equal((loaded[b"data"], loaded[b"labels"]), (rows, labels))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_batch_2.bin", bytes(3000), "data_batch_2.bin in .* is truncated"),
        ("data_batch_2.bin", bytes([10]) * 3073, "a label outside 0 to 9"),
        ("data_batch_3", python2(*ROWS["test_batch"])[:-900], "data_batch_3 in .* not a whole"),
        ("data_batch_3", pickle.dumps({b"data": print}), "builtins.print, which is not allowed"),
        ("data_batch_3", python3("C", 4)(np.zeros((1, 3072)), [0]), "pixels are not uint8"),
        ("test_batch.bin", None, "has no test_batch file"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    found = {k: v for k, v in (binary("") | {name: content}).items() if v}
    with pytest.raises(InputError, match=message):
        sources.prepare("cifar", files.write(tmp_path / "raw", found), tmp_path / "data")
    assert not sources.leftovers(tmp_path / "data")


def test_a_pickle_is_never_executed(tmp_path):
    makes_a_folder = f"cos\nmkdir\n(V{tmp_path}/made\ntR.".encode()
    folder = files.write(tmp_path / "raw", binary("") | {"data_batch_3": makes_a_folder})
    with pytest.raises(InputError, match="not a whole batch"):
        sources.prepare("cifar", folder, tmp_path / "data")
    assert not (tmp_path / "made").exists()


def test_training_shifts_by_up_to_four_pixels_and_mirrors_and_evaluation_does_neither():
    y, x = np.mgrid[:32, :32]
    image = np.dstack([x + 1, y + 1, 0 * x + 255]).astype(np.uint8)
    pipeline = make_pipeline("cifar", InMemory({"images": image[None], "labels": np.array([4])}))

    def pixels(batch):
        return np.rint((batch["inputs"] * STDDEV + MEAN) * 255).astype(np.uint8)

    np.testing.assert_array_equal(pixels(pipeline.assemble("train", np.arange(1), 1))[0], image)
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
    windows = [padded[top : top + 32, left : left + 32] for top in range(9) for left in range(9)]
    expected = {window[:, ::step].tobytes() for window in windows for step in (1, -1)}
    first, second = batches(pipeline, batch_size=1000)
    assert {crop.tobytes() for crop in (*pixels(first), *pixels(second))} == expected
    (resumed,) = batches(pipeline, 1, batch_size=300, position=1100)
    np.testing.assert_array_equal(resumed["inputs"], second["inputs"][100:400])
