"""Small sets of generated images, in each of the forms that ImageNet comes in."""

import io
import json
import struct
import tarfile

import google_crc32c
import numpy as np
from PIL import Image

from algorithmic_efficiency.data import store, writer
from algorithmic_efficiency.workloads._imagenet import records

# The classes of ImageNet's first three validation images, with their numbers.
SYNSETS = {"n01751748": 65, "n09193705": 970, "n02105855": 230}


def picture(seed, height=48, width=64):
    """Smooth, so that it survives compression, and different in every part."""
    coarse = np.random.RandomState(seed).randint(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, file_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def prepared(folder, images, classes=1000):
    """Every split has these (label, bytes) pairs."""
    with writer.exclusive(folder), writer.writing(folder, "imagenet", {}) as output:
        output.info["classes"] = classes
        for split in store.SPLITS:
            for label, content in images:
                records.append(output, split, records.Image("image", label, content))
    return store.Prepared(folder)


def train_images():
    """Class -> file name -> bytes."""
    return {
        synset: {f"{synset}_{i}.JPEG": encoded(picture(number + i, 40 + i)) for i in range(4)}
        for synset, number in SYNSETS.items()
    }


def validation_images():
    return {
        synset: {f"ILSVRC2012_val_{i:08}.JPEG": encoded(picture(i))}
        for i, synset in enumerate(SYNSETS, 1)
    }


def v2_images(seed=0):
    """Numbers whose order as text is not their order."""
    return {str(n): {f"{n}abc.jpeg": encoded(picture(seed + n + 2000))} for n in (0, 9, 10, 230)}


def contents(images):
    """The sorted (label, bytes) pairs that preparation should find."""
    return sorted(
        (SYNSETS[name] if name in SYNSETS else int(name), content)
        for name, files in images.items()
        for content in files.values()
    )


def flat(images, prefix=None):
    """With a prefix, in class folders below it."""
    return {
        name if prefix is None else f"{prefix}/{group}/{name}": content
        for group, files in images.items()
        for name, content in files.items()
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def folders():
    return flat(train_images(), "train") | flat(validation_images(), "val")


def archives():
    inner = {f"{synset}.tar": tar(files) for synset, files in train_images().items()}
    return {
        "ILSVRC2012_img_train.tar": tar(inner),
        "ILSVRC2012_img_val.tar": tar(flat(validation_images())),
    }


def tfds_folder(name, below, splits, shards=2):
    """From split -> (label, bytes) pairs. The records are written by protobuf itself."""
    from tensorflow_datasets.proto import tf_example_pb2

    def framed(label, content):
        example = tf_example_pb2.Example()
        example.features.feature["file_name"].bytes_list.value.append(b"image")
        example.features.feature["image"].bytes_list.value.append(content)
        example.features.feature["label"].int64_list.value.append(label)
        record = example.SerializeToString()
        return b"".join(map(_with_checksum, (struct.pack("<Q", len(record)), record)))

    files, listed = {}, []
    for split, images in splits.items():
        groups = np.array_split(np.arange(len(images)), shards)
        listed.append({"name": split, "shardLengths": [str(len(group)) for group in groups]})
        for i, group in enumerate(groups):
            path = f"{below}/{name}-{split}.tfrecord-{i:05}-of-{shards:05}"
            files[path] = b"".join(framed(*images[index]) for index in group)
    info = {"name": name, "version": below[-5:], "fileFormat": "tfrecord", "splits": listed}
    return files | {f"{below}/dataset_info.json": json.dumps(info).encode()}


def _with_checksum(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def one_image(scratch):
    return prepared(scratch / "data", [(0, encoded(picture(0)))])
