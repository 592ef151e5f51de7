"""Preparing a large dataset part by part: in parallel, in bounded memory, and resumably.

    def _encode(path: Path, output: PartOutput, *, split: str) -> dict[str, int]:
        skipped = 0
        for lengths, tokens in ...:  # a few megabytes at a time
            output.append(f"{split}/tokens", tokens)
            output.append_offsets(f"{split}/offsets", lengths)
        return {"skipped": skipped}

    def convert(output: Writer) -> None:
        parts = [Part.of_file(path) for path in paths]
        encode = functools.partial(_encode, split="train")
        facts = convert_parts(output, encode, parts, label="Encoding", needed_bytes=estimate)
        output.info["skipped"] = sum(fact["skipped"] for fact in facts)

Workers spool their parts to disk, and the parts join the arrays in the order given. So the result
depends neither on the number of workers nor on interruptions.

After an interruption the recipe simply runs again from its start. It may call `convert_parts` any
number of times and append to the Writer in between. A part is not converted again if its function,
its argument and its files' sizes and times are as before, and its rows on disk have their recorded
hash. So everything that decides a part's result must be in one of those three.
"""

import collections
import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from algorithmic_efficiency import __version__
from algorithmic_efficiency.data import spool
from algorithmic_efficiency.data.prefetch import own_cores
from algorithmic_efficiency.data.prepare.workers import Pool
from algorithmic_efficiency.data.progress import Progress
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

_log = logging.getLogger(__name__)

# One process hashes and appends everything, and more workers than this would wait for it.
_MAX_DEFAULT_WORKERS = 16


@dataclasses.dataclass(frozen=True)
class Part:
    """A unit of work, and the most that an interruption loses of each worker's."""

    # For messages.
    name: str
    # Goes to the function: a path, a byte range, a list of files, or bytes read from an archive.
    # It is pickled, and must pickle alike in every process: use lists, not sets.
    argument: Any
    # What the function reads for this part, so that a mended or replaced file is noticed.
    files: Sequence[Path] = ()
    # Its share of the progress, in the `unit` of `convert_parts`.
    size: int = 1

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """A whole file, whose progress counts in bytes."""
        return cls(str(path), path.absolute(), [path], _status(path).st_size)


def convert_parts(
    output: Writer,
    convert: Callable[[Any, PartOutput], Any],
    parts: Iterable[Part],
    *,
    label: str,
    needed_bytes: int,
    unit: str = "B",
    total: int | None = None,
    workers: int | None = None,
) -> list[Any]:
    """Calls `convert(part.argument, part_output)` for every part, and appends the rows in order.

    `convert` is a top-level function of an importable module, or a `functools.partial` of one. It
    raises InputError for a bad file. What it returns (counts, warnings; None will do) must be small
    and fit JSON, and comes back as JSON gives it, in a list with an entry for each part. Report
    from that list, not from `convert`, which does not run again for a finished part. To load
    something once in each worker, use `functools.cache`.

    `parts` may be a generator, such as one that reads through a compressed archive. It is read at
    most two parts a worker ahead. Its `total` size, if known, is for the progress.

    `needed_bytes` is the least that these parts will take on disk. Less free space is refused at
    once. A recipe with several calls first gives their sum to `Writer.require_space`.

    `unit` is "B" or a plural noun. `workers` defaults to $ALGOEFF_PREPARE_WORKERS, or else the
    number of cores. With one worker, or one part, no process is started.
    """
    output.require_space(needed_bytes)
    workers = workers or _default_workers()
    if isinstance(parts, Sequence):
        total, workers = sum(part.size for part in parts), min(workers, max(len(parts), 1))
    function = pickle.dumps(convert)
    with (
        Progress(label, total, unit) as progress,
        contextlib.closing(Pool(function, workers)) as pool,
    ):
        conversion = _Conversion(output, function, pool, progress)
        return list(conversion.facts(parts, ahead=2 * workers if workers > 1 else 1))


@dataclasses.dataclass
class _Job:
    part: Part
    key: str
    future: Future[None] | None = None
    reported: int = 0


class _Conversion:
    def __init__(self, output: Writer, function: bytes, pool: Pool, progress: Progress) -> None:
        self._output, self._pool, self._progress = output, pool, progress
        self._identity = hashlib.sha256(__version__.encode() + function)
        self._finished = _read_journal(output.journal)
        self._waiting: collections.deque[_Job] = collections.deque()
        self._seen: collections.Counter[str] = collections.Counter()
        output.keep_if_interrupted()

    def facts(self, parts: Iterable[Part], ahead: int) -> Iterator[Any]:
        for part in parts:
            job = _Job(part, self._key(part))
            self._waiting.append(job)
            if job.key not in self._finished:
                self._start(job)
            if len(self._waiting) >= ahead:
                yield self._take()
        while self._waiting:
            yield self._take()

    def _key(self, part: Part) -> str:
        digest = self._identity.copy()
        digest.update(pickle.dumps(part.argument))
        for status in map(_status, part.files):
            digest.update(f"{status.st_size} {status.st_mtime_ns};".encode())
        # A part may be listed twice.
        name = digest.hexdigest()[:32]
        self._seen[name] += 1
        return f"{name}-{self._seen[name]}"

    def _start(self, job: _Job) -> None:
        def advance(amount: int) -> None:
            amount = min(amount, job.part.size - job.reported)
            job.reported += amount
            self._progress.advance(amount)

        folder = self._output.scratch / job.key
        if job.future is None and not folder.exists():
            job.future = self._pool.submit(job.part.name, job.part.argument, folder, advance)

    def _take(self) -> Any:
        job = self._waiting[0]
        record = self._finished.get(job.key)
        if record and not self._output.adopt(record["arrays"]):
            # The parts after it will not fit either: convert them side by side, not one by one.
            _log.info("%s and the parts after it must be converted again.", job.part.name)
            self._finished, record = {}, None
            for later in self._waiting:
                self._start(later)
        folder = self._output.scratch / job.key
        if not record:
            if job.future:
                job.future.result()
            before = self._output.marks()
            facts = spool.append_to(self._output, folder)
            record = {"key": job.key, "facts": facts, "arrays": self._output.since(before)}
            with self._output.journal.open("a", encoding="utf-8") as file:
                # The line end comes first, as a full disk may have cut the last record short.
                file.write("\n" + json.dumps(record))
        spool.discard(folder)
        self._waiting.popleft()
        self._progress.advance(job.part.size - job.reported)
        return record["facts"]


def _read_journal(path: Path) -> dict[str, dict[str, Any]]:
    records = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            record = json.loads(line)
            records[record["key"]] = record
    return records


def _status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _default_workers() -> int:
    if chosen := os.environ.get("ALGOEFF_PREPARE_WORKERS"):
        if not chosen.isdecimal() or not int(chosen):
            raise InputError(f"ALGOEFF_PREPARE_WORKERS={chosen!r} is not a number above 0.")
        return int(chosen)
    return min(len(own_cores()[1]), _MAX_DEFAULT_WORKERS)
