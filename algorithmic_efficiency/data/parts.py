"""Prepares a large dataset part by part: in parallel, in bounded memory, and resumably.

Workers write their parts to disk, and the parts are appended to the arrays in the order given. So
the result depends neither on the number of workers nor on interruptions.

After an interruption, the recipe runs again from its start. It may call `convert_parts` any number
of times, and append to the Writer in between. A part is skipped if its rows on disk have their
recorded hash, and these three are unchanged: its function, its argument, and the sizes and times
of its files. So a part's result must depend on nothing else.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from algorithmic_efficiency import __version__
from algorithmic_efficiency.data import spool
from algorithmic_efficiency.data.prepare.workers import Pool
from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

_log = logging.getLogger(__name__)

# One process hashes and appends everything, and more workers than this would wait for it.
_MAX_DEFAULT_WORKERS = 16


@dataclasses.dataclass(frozen=True)
class Part:
    """One unit of work for `convert_parts`. An interruption loses at most one part per worker.

    Args:
        name: What to call the part in error messages.
        argument: Passed to the converting function: a path, a byte range, a list of files, or bytes
            from an archive. It must pickle the same way in every process, so use lists, not sets.
        files: The files that the function reads for this part. If one changes, the part is redone.
        size: How far the part advances the progress bar, in the `unit` of `convert_parts`.

    Example:
        >>> _ = Path("day_0.txt").write_text("1 2 3")
        >>> part = Part.of_file(Path("day_0.txt"))
        >>> part.name, part.size
        ('day_0.txt', 5)
    """

    name: str
    argument: Any
    files: Sequence[Path] = ()
    size: int = 1

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """Returns the part for a whole file. Its argument is the path, and its size is in bytes."""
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

    Args:
        output: The dataset that is being written.
        convert: A top-level function of an importable module, or a `functools.partial` of one. It
            appends rows to a `PartOutput`, and raises InputError for a bad file. It may return a
            small JSON value, such as counts. To load something once per worker, use
            `functools.cache`.
        parts: A list, or a generator such as one that reads through a compressed archive. A
            generator is read at most two parts per worker ahead.
        label: The text beside the progress bar.
        needed_bytes: The least disk space that these parts will take. If less is free, nothing
            starts. A recipe with several calls first gives their sum to `Writer.require_space`.
        unit: The unit of `Part.size`: "B" for bytes, or a plural noun.
        total: The sum of the parts' sizes, for the progress bar, if `parts` is a generator.
        workers: The number of processes. By default $ALGOEFF_PREPARE_WORKERS, or else the number
            of cores, up to 16. With one worker or one part, no process is started.

    Returns:
        What `convert` returned for each part, after a round trip through JSON. Log counts and
        warnings from this list, because `convert` does not run again for a finished part.

    Example:
        >>> from algorithmic_efficiency.data.writer import writing
        >>> _ = Path("numbers_recipe.py").write_text(
        ...     "import numpy as np\\n"
        ...     "def count_to(n, output):\\n"
        ...     "    output.append('train/inputs', np.arange(n))\\n"
        ...     "    return n\\n"
        ... )
        >>> import sys; sys.path.append(str(Path.cwd()))
        >>> from numbers_recipe import count_to
        >>> parts = [Part("first", 2), Part("second", 3)]
        >>> with writing(Path("toy"), "toy", origin={}) as output:
        ...     convert_parts(output, count_to, parts, label="Counting", needed_bytes=40, workers=1)
        ...     output.read("train/inputs").tolist()
        [2, 3]
        [0, 1, 0, 1, 2]
        >>> _ = sys.path.pop(), sys.modules.pop("numbers_recipe")
    """
    output.require_space(needed_bytes)
    workers = workers or _default_workers()
    if isinstance(parts, Sequence):
        total, workers = sum(part.size for part in parts), min(workers, max(len(parts), 1))
    function = pickle.dumps(convert)
    with (
        ProgressBar(label, total, unit) as progress,
        contextlib.closing(Pool(function, workers)) as pool,
    ):
        conversion = _Conversion(output, function, pool, progress)
        return list(conversion.results(parts, ahead=2 * workers if workers > 1 else 1))


@dataclasses.dataclass
class _PendingPart:
    """A part that has not been appended to the arrays yet."""

    part: Part
    key: str
    future: Future[None] | None = None
    # How much of `part.size` the progress bar has counted.
    reported: int = 0


class _Conversion:
    """One call of `convert_parts`. A journal records each part once it has been appended."""

    def __init__(self, output: Writer, function: bytes, pool: Pool, progress: ProgressBar) -> None:
        self._output, self._pool, self._progress = output, pool, progress
        self._identity = hashlib.sha256(__version__.encode() + function)
        self._finished = _read_journal(output.journal)
        self._waiting: collections.deque[_PendingPart] = collections.deque()
        self._seen: collections.Counter[str] = collections.Counter()
        self._progress_lock = threading.Lock()
        output.keep_if_interrupted()

    def results(self, parts: Iterable[Part], ahead: int) -> Iterator[Any]:
        """Appends each part and yields its function's result, with up to `ahead` parts pending."""
        for part in parts:
            pending = _PendingPart(part, self._key(part))
            self._waiting.append(pending)
            if pending.key not in self._finished:
                self._start(pending)
            if len(self._waiting) >= ahead:
                yield self._append_next()
        while self._waiting:
            yield self._append_next()

    def _key(self, part: Part) -> str:
        """Returns a name for the part that changes when its function, argument or files do."""
        digest = self._identity.copy()
        digest.update(pickle.dumps(part.argument))
        for status in map(_status, part.files):
            digest.update(f"{status.st_size} {status.st_mtime_ns};".encode())
        # A part may be listed twice.
        name = digest.hexdigest()[:32]
        self._seen[name] += 1
        return f"{name}-{self._seen[name]}"

    def _start(self, pending: _PendingPart) -> None:
        folder = self._output.scratch / pending.key
        if pending.future is None and not folder.exists():
            advance = functools.partial(self._report, pending)
            pending.future = self._pool.submit(
                pending.part.name, pending.part.argument, folder, advance
            )

    def _append_next(self) -> Any:
        """Appends the oldest pending part, or keeps its rows from an earlier attempt."""
        pending = self._waiting[0]
        record = self._finished.get(pending.key)
        if record and not self._output.adopt(record["arrays"]):
            # The later parts' rows cannot be kept either, so start them all now, in parallel.
            _log.info("%s and the parts after it must be converted again.", pending.part.name)
            self._finished, record = {}, None
            for later in self._waiting:
                self._start(later)
        folder = self._output.scratch / pending.key
        if not record:
            if pending.future:
                self._pool.wait(pending.future)
            before = self._output.marks()
            facts = spool.append_to(self._output, folder)
            record = {"key": pending.key, "facts": facts, "arrays": self._output.since(before)}
            with self._output.journal.open("a", encoding="utf-8") as file:
                # The line end comes first, as a full disk may have cut the last record short.
                file.write("\n" + json.dumps(record))
        spool.discard(folder)
        self._waiting.popleft()
        self._report(pending, pending.part.size)
        return record["facts"]

    def _report(self, pending: _PendingPart, amount: int) -> None:
        """Advances the progress bar, but never by more than the part's size in all."""
        # The pool calls this from a thread of its own.
        with self._progress_lock:
            amount = min(amount, pending.part.size - pending.reported)
            pending.reported += amount
        self._progress.advance(amount)


def _read_journal(path: Path) -> dict[str, dict[str, Any]]:
    """Returns the records of finished parts by key, skipping any line that was cut short."""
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
    import loky

    return min(loky.cpu_count(), _MAX_DEFAULT_WORKERS)
