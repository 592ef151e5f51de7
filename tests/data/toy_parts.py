"""A recipe over text files of numbers. As a script: toy_parts SOURCE FOLDER."""

import functools
import os
import sys
import time
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data import store, writer
from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.errors import InputError


def read_numbers(path, output, scale):
    """Logs each call beside the file, and stalls while there is a `.hold` file."""
    with (path.parent / "calls").open("a") as log:
        log.write(f"{path.stem} {os.getpid()}\n")
    print("libraries print")
    lines = path.read_text().splitlines()
    for line in lines:
        if line == "bad":
            raise InputError(f"{path} has a bad line.")
        if line == "die":
            os.kill(os.getpid(), 9)
        values = np.array(line.split(), np.int32) * scale
        output.append("values", values)
        output.append_offsets("offsets", [len(values)])
        output.advance(len(line))
        while path.with_suffix(".hold").exists():
            time.sleep(0.01)
    return {"lines": len(lines)}


def prepare(source, folder, workers=2, scale=1, needed_bytes=0, lazy=False):
    with writer.exclusive(folder), writer.writing(folder, "toy", {}) as output:
        output.append("values", np.array([-1], np.int32))
        parts = (Part.of_file(path) for path in sorted(source.glob("*.txt")))
        output.info["facts"] = convert_parts(
            output,
            functools.partial(read_numbers, scale=scale),
            parts if lazy else list(parts),
            label="Reading",
            needed_bytes=needed_bytes,
            workers=workers,
        )
        output.append("values", np.array([-2], np.int32))
    data = store.Prepared(folder)
    data.verify()
    return data


if __name__ == "__main__":
    from tests.data import toy_parts

    toy_parts.prepare(*map(Path, sys.argv[1:]))
