"""Has TensorFlow Datasets write the test datasets. Run as a module: OGB_PARENT DATA_DIR.

Its own ogbg_molpcba builder reads OGB_PARENT/pcba and writes ArrayRecord. It cannot write images
or TFRecord without TensorFlow, so mnist gets its metadata and order from the library, and its
records from here.
"""

import io
import json
import struct
import sys
import types
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorflow_datasets.core import hashing
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.datasets.ogbg_molpcba.ogbg_molpcba_dataset_builder import Builder
from tensorflow_datasets.proto import tf_example_pb2

from tests.data.sources import random_digits


def write_ogbg(ogb_parent, data_dir):
    builder = Builder(data_dir=data_dir, file_format="array_record")
    generators = builder._split_generators
    on_disk = types.SimpleNamespace(download_and_extract=lambda url: ogb_parent)
    builder._split_generators = lambda dl_manager: generators(on_disk)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    )


def digit_record(image, label):
    png = io.BytesIO()
    Image.fromarray(image).save(png, "PNG")
    example = tf_example_pb2.Example()
    example.features.feature["image"].bytes_list.value.append(png.getvalue())
    example.features.feature["label"].int64_list.value.append(label)
    return example.SerializeToString()


def write_records(path, records, file_format):
    if file_format == "array_record":
        writer = ArrayRecordWriter(str(path), "group_size:1")
        for record in records:
            writer.write(record)
        writer.close()
        return
    with path.open("wb") as file:
        for record in records:
            for part in (struct.pack("<Q", len(record)), record):
                file.write(part + struct.pack("<I", masked_crc32c(part)))


def write_mnist(folder, file_format):
    folder.mkdir(parents=True)
    tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(28, 28, 1), dtype=np.uint8),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
    ).save_config(str(folder))
    splits = []
    for split, (images, labels) in random_digits().items():
        order = sorted(range(len(labels)), key=hashing.Hasher(split).hash_key)
        records = [digit_record(images[key], labels[key]) for key in order]
        write_records(folder / f"mnist-{split}.{file_format}-00000-of-00001", records, file_format)
        splits.append({"name": split, "shardLengths": [str(len(records))]})
    info = {"name": "mnist", "version": "3.0.1", "fileFormat": file_format, "splits": splits}
    (folder / "dataset_info.json").write_text(json.dumps(info))


if __name__ == "__main__":
    gcs_utils._is_gcs_disabled = True
    ogb_parent, data_dir = map(Path, sys.argv[1:])
    write_ogbg(ogb_parent, data_dir / "array_record" / "ogbg")
    for file_format in ("tfrecord", "array_record"):
        write_mnist(data_dir / file_format / "MNIST" / "mnist" / "3.0.1", file_format)
