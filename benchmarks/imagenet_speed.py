"""ImageNet's training input against a plain DataLoader with Pillow, in CPU time on one thread,
and its memory at ten times the data.

python -m benchmarks.imagenet_speed

The JPEGs are generated, with the size of ImageNet's: 500 x 375 pixels and about 120 kB.
"""

import io
import json
import math
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.workloads._imagenet import MEAN, SIDE, STDDEV, labels
from tests.data import sources
from tests.harness import make_pipeline

PHOTOS, BATCH_SIZE, BATCHES, ROUNDS = 64, 64, 5, 5
GREY = (128, 128, 128)


def photo(seed: int) -> bytes:
    """Noise with detail at every scale, as a photo has. Half have subsampled colours."""
    noise = np.random.RandomState(seed)
    pixels = np.full((375, 500, 3), 128.0)
    for cell, strength in ((100, 40), (25, 25), (6, 14), (2, 9)):
        coarse = noise.normal(size=(375 // cell, 500 // cell, 1))
        coarse = coarse + 0.4 * noise.normal(size=(*coarse.shape[:2], 3))
        layer = Image.fromarray((128 + 30 * coarse).clip(0, 255).astype(np.uint8))
        pixels += (
            (np.asarray(layer.resize((500, 375), Image.Resampling.BICUBIC)) - 128.0) * strength / 30
        )
    file = io.BytesIO()
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    image.save(file, "JPEG", quality=97, subsampling=2 * (seed % 2))
    return file.getvalue()


def lay_out(folder: Path, photos: list[Path], classes: int) -> Path:
    """Each class has a link to every photo."""
    for split, count in (("train", classes), ("val", 1)):
        for synset in labels.synsets()[:count]:
            (folder / split / synset).mkdir(parents=True)
            for path in photos:
                os.link(path, folder / split / synset / path.name)
    return folder


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    while True:
        ratio = random.uniform(3 / 4, 4 / 3)
        tallest = min(height, int(width / ratio))
        h = random.randint(round(math.sqrt(0.08 * width * height / ratio)), tallest)
        if h * (w := round(h * ratio)) >= 0.1 * width * height:
            left, top = random.randint(0, width - w), random.randint(0, height - h)
            return left, top, left + w, top + h


def pillow_operations() -> list[Callable[[Image.Image], Any]]:
    def affine(*matrix: float) -> Callable[[Image.Image], Image.Image]:
        return lambda image: image.transform(
            image.size, Image.Transform.AFFINE, matrix, fillcolor=GREY
        )

    def cutout(image: Image.Image) -> Image.Image:
        x, y = random.randrange(SIDE), random.randrange(SIDE)
        image.paste(GREY, (x - 40, y - 40, x + 40, y + 40))
        return image

    enhancers = (
        ImageEnhance.Color,
        ImageEnhance.Contrast,
        ImageEnhance.Brightness,
        ImageEnhance.Sharpness,
    )
    added = [level + 110 * (level < 128) for level in range(256)] * 3
    return [
        *(ImageOps.autocontrast, ImageOps.equalize, ImageOps.invert, cutout),
        *(lambda image, kind=kind: kind(image).enhance(1.9) for kind in enhancers),
        lambda image: ImageOps.posterize(image, 4),
        lambda image: image,
        lambda image: image.point(added),
        lambda image: image.rotate(30, fillcolor=GREY),
        *(affine(1, 0.3, 0, 0, 1, 0), affine(1, 0, 0, 0.3, 1, 0)),
        *(affine(1, 0, 100, 0, 1, 0), affine(1, 0, 0, 0, 1, 100)),
    ]


def plain_batches(paths: list[Path], is_vit: bool, resampling: Image.Resampling) -> Iterator[Any]:
    import torch

    torch.set_num_threads(1)
    mean, stddev = (torch.tensor(values).reshape(3, 1, 1) for values in (MEAN, STDDEV))
    operations = pillow_operations()

    class Photos(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 100 * len(paths)

        def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
            image = Image.open(paths[index % len(paths)]).convert("RGB")
            image = image.crop(random_box(*image.size)).resize((SIDE, SIDE), resampling)
            image = ImageOps.mirror(image) if random.random() < 0.5 else image
            for operation in random.choices(operations, k=2 * is_vit):
                image = operation(image)
            pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
            return pixels.float().sub_(mean).div_(stddev), index % 1000

    for images, classes in torch.utils.data.DataLoader(Photos(), BATCH_SIZE, shuffle=True):
        if is_vit:
            pair = images, torch.nn.functional.one_hot(classes, 1000).float()
            share = random.betavariate(0.2, 0.2)
            images, classes = (values.roll(1, 0).lerp_(values, share) for values in pair)
        yield images, classes


def our_batches(name: str, data_dir: Path, workers: int = 0) -> InputQueue:
    pipeline = make_pipeline(name, sources.open_data(name, data_dir))
    pipeline.workers = Workers(workers)
    return InputQueue(
        pipeline,
        seed=0,
        batch_size=BATCH_SIZE,
        sharding=Sharding(),
        place=lambda batch: batch,
        workers=min(workers, 2),
    )


def rates(*streams: Iterator[Any]) -> list[float]:
    """Images a CPU second. The streams take turns, and the first round is a warm-up."""
    seconds = np.zeros((1 + ROUNDS, len(streams)))
    for round_, index in np.ndindex(*seconds.shape):
        start = time.process_time()
        for _ in range(BATCHES):
            next(streams[index])
        seconds[round_, index] = time.process_time() - start
    return list(BATCHES * BATCH_SIZE / np.median(seconds[1:], axis=0))


def measure_memory(data_dir: Path, workers: int) -> None:
    """In a process of its own: prepares unless that is done, and reads an epoch."""
    start = time.process_time()
    examples = sources.open_data("imagenet_resnet", data_dir).info["examples"]
    rate = sum(examples.values()) / (time.process_time() - start)
    prepared = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    queue = our_batches("imagenet_resnet", data_dir, workers)
    while queue.position < examples["train"]:
        next(queue)
    queue.close()
    print(
        json.dumps(
            [examples["train"], rate, prepared, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]
        )
    )


def main(scratch: Path) -> None:
    os.environ["ALGOEFF_PREPARE_WORKERS"] = "1"
    photos = [scratch / f"{seed}.JPEG" for seed in range(PHOTOS)]
    for seed, path in enumerate(photos):
        path.write_bytes(photo(seed))
    print(f"{np.mean([path.stat().st_size for path in photos]) / 1000:.0f} kB an image\n")

    # Before PyTorch is loaded, since a child's peak memory starts from its parent's.
    memory = []
    for classes, workers in ((16, 2), (160, 2), (16, 32)):
        folder = lay_out(scratch / f"{classes}-{workers}", photos, classes)
        command = [sys.executable, "-m", __spec__.name, str(folder), str(workers)]
        count, rate, *peaks = json.loads(subprocess.check_output(command))
        memory.append((count, workers, f"{rate:.0f}", *(f"{peak >> 10} MiB" for peak in peaks)))
    header = "images", "workers", "prepared a CPU second", "peak in preparation", "peak in an epoch"
    print(terminal.table(header, memory), end="\n\n")

    rows = []
    for name in ("imagenet_resnet", "imagenet_vit"):
        filters = Image.Resampling.BICUBIC, Image.Resampling.BILINEAR
        plain = (plain_batches(photos, name == "imagenet_vit", kind) for kind in filters)
        ours, *others = rates(our_batches(name, folder), *plain)
        rows.append((name, f"{ours:.0f}", *(f"{rate:.0f} ({ours / rate:.2f}x)" for rate in others)))
    print(
        terminal.table(("images a CPU second", "ours", "DataLoader", "DataLoader, bilinear"), rows)
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_memory(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
