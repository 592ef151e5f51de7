"""Criteo's preparation, batches and table on generated logs, in CPU time on one core.

python -m benchmarks.criteo_speed
"""

import gzip
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.workloads.criteo1tb import DlrmConfig, generated, lines
from benchmarks.timing import cpu_seconds
from tests.data import sources
from tests.harness import make_pipeline

DAY_LINES, BATCH_SIZE, RANKS = 200_000, 262_144, 8


def day() -> bytes:
    """Five columns get a new token on every line, so that gzip gains as little as on real logs."""
    random = np.random.RandomState(0)
    rows = [line.split(b"\t") for line in generated.click_log(DAY_LINES).splitlines()]
    for column in np.flatnonzero(lines.BUCKETS > 10_000_000):
        for row, token in zip(rows, random.randint(1 << 32, size=DAY_LINES).tolist(), strict=True):
            row[14 + column] = b"%08x" % token
    return b"".join(b"\t".join(row) + b"\n" for row in rows)


def split_in_python(text: bytes) -> None:
    """A floor for a parser that goes line by line: it does not even hash."""
    for line in text.splitlines():
        fields = line.split(b"\t")
        [math.log1p(max(float(field or 0), 0)) for field in fields[1:14]]
        [(field or b"00000000") + b"0" for field in fields[14:]]


def draw(data_dir: Path, epochs: int) -> int:
    pipeline = make_pipeline("criteo1tb", sources.open_data("criteo1tb", data_dir))
    # One rank's batch of the official run.
    settings: dict[str, Any] = {"batch_size": BATCH_SIZE // RANKS, "sharding": Sharding()}
    queue = InputQueue(pipeline, seed=0, place=dict, **settings)
    while queue.position < epochs * pipeline.size("train"):
        next(queue)
    return queue.position


def peak_mib(statement: str, folder: Path) -> str:
    """Of a new process, mapped files included."""
    code = (
        f"from benchmarks.criteo_speed import *; folder = Path({str(folder)!r}); {statement}; "
        "print(Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    return f"{int(subprocess.check_output([sys.executable, '-c', code])) >> 10} MiB"


def data_rows(scratch: Path) -> list[list[str]]:
    text, rows = day(), []
    packed = gzip.compress(text, 6)
    for name, content in (("plain", text), ("gzipped", packed), ("tenfold", packed * 10)):
        (scratch / name).mkdir()
        (scratch / name / "day_0").write_bytes(content)
    plain_rate = DAY_LINES / cpu_seconds(lambda: split_in_python(text), 1)
    for name in ("plain", "gzipped"):
        folder = scratch / name
        rate = DAY_LINES / cpu_seconds(
            lambda folder=folder: sources.prepare("criteo1tb", folder, folder, overwrite=True)  # type: ignore[misc]
        )
        size = (folder / "day_0").stat().st_size // DAY_LINES
        label = f"Preparing, {name} ({size} bytes a line)"
        rows.append([label, f"{rate:,.0f} lines/s", f"{plain_rate:,.0f}, only split in Python"])
    for label, statement in (
        ("preparing", "sources.prepare('criteo1tb', folder, folder, overwrite=True)"),
        ("an epoch", "draw(folder, 1)"),
    ):
        small, large = (peak_mib(statement, scratch / name) for name in ("gzipped", "tenfold"))
        rows.append([f"Peak memory of {label}, 10 times the data", large, f"{small} at 1 time"])
    drawn = draw(scratch / "tenfold", 2)
    rate = drawn / cpu_seconds(lambda: draw(scratch / "tenfold", 2))
    return [*rows, ["Batches, from the page cache", f"{rate:,.0f} rows/s", ""]]


def table_rows() -> list[list[str]]:
    """With a quarter of the real table."""
    import jax
    import torch
    from torch.profiler import profile

    from algorithmic_efficiency.workloads.criteo1tb import jax_model, pytorch_model

    torch.set_num_threads(1)
    config = DlrmConfig(vocab_size=1 << 20)
    ((inputs, _),) = lines.parse([generated.click_log(256)], "the generated log")
    model = pytorch_model.Dlrm(config)

    def forward() -> None:
        model(torch.from_numpy(inputs))

    def after_joining() -> None:
        torch.cat(list(model.parameters())[:4])
        forward()

    def largest_mib(work: Callable[[], None]) -> str:
        with profile(profile_memory=True) as profiler:
            work()
        return f"{max(event.self_cpu_memory_usage for event in profiler.events()) / 2**20:.0f} MiB"

    flax_model = jax_model.Dlrm(config)
    shapes = jax.eval_shape(flax_model.init, jax.random.key(0), inputs)
    memory: Any = jax.jit(flax_model.apply).lower(shapes, inputs).compile().memory_analysis()
    joined = "with the chunks concatenated"
    ours, theirs = (f"{1000 * cpu_seconds(work):.0f} ms" for work in (forward, after_joining))
    return [
        ["PyTorch forward of 256 rows", ours, f"{theirs} {joined}"],
        ["Its largest allocation", largest_mib(forward), f"{largest_mib(after_joining)} {joined}"],
        ["JAX's temporaries", f"{memory.temp_size_in_bytes >> 20} MiB", "the table has 512 MiB"],
    ]


def main() -> None:
    os.environ["ALGOEFF_PREPARE_WORKERS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        rows = data_rows(Path(scratch))
    print(terminal.table(["Work", "Ours", "To compare"], [*rows, *table_rows()]))


if __name__ == "__main__":
    main()
