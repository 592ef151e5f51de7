"""Documents in Parquet or JSON Lines files, and the tokenizer that turns them into ids."""

import contextlib
import functools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io.terminal import plain
from algorithmic_efficiency.io.text import UNICODE, decode

from .._tokens import lines
from . import splitting

_log = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.json"
MAX_DOCUMENT_CHARACTERS = 16 << 20
_HUB_NAME = "openai-community/gpt2"
_END_OF_TEXT = "<|endoftext|>"
_MAX_TOKENIZER_BYTES = 64 << 20
# How much text a worker tokenizes at a time. The result does not depend on it.
PART_BYTES = 16 << 20
_SUFFIXES = (".parquet", ".jsonl", ".jsonl.gz", ".ndjson", ".json.gz")


def is_document_file(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.name[0] != "." and path.is_file()


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def download_tokenizer() -> Path:
    require_extra("text", "Downloading GPT-2's tokenizer", "huggingface_hub")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(_HUB_NAME, TOKENIZER_FILE))
    # The errors of its HTTP client, which has changed between releases, come through as they are.
    except Exception as error:
        raise InputError(
            f"Cannot get {TOKENIZER_FILE} of {_HUB_NAME} from the Hugging Face hub "
            f"({plain(error)}). Get that file another way, and name it with --tokenizer."
        ) from None


class Tokenizer:
    def __init__(self, path: Path) -> None:
        require_extra("text", "Tokenizing documents", "tokenizers")
        import tokenizers

        content = decode(File(path).read(_MAX_TOKENIZER_BYTES), path, UNICODE)
        remedy = f"Name the {TOKENIZER_FILE} of {_HUB_NAME}, or leave --tokenizer out."
        try:
            self._compiled = tokenizers.Tokenizer.from_str(content).compile()
        # The library has no error type of its own.
        except Exception as error:
            raise InputError(f"{path} is not a tokenizer ({plain(error)}). {remedy}") from None
        self.size = max(self._compiled.get_vocab().values(), default=0) + 1
        end_id = self._compiled.token_to_id(_END_OF_TEXT)
        if end_id is None or self.size > 1 << 16:
            raise InputError(f"{path} must have {_END_OF_TEXT} and at most 65,536 ids. {remedy}")
        self.end_id: int = end_id

    def encode(self, text: str) -> list[int]:
        options: dict[str, Any] = {"padding": None, "truncation": None}
        return [*self._compiled.encode(text, add_special_tokens=False, **options).ids, self.end_id]


# A worker loads it once. The time of its last change tells a new file from an old one.
@functools.lru_cache(maxsize=1)
def _tokenizer(path: Path, changed_ns: int) -> Tokenizer:
    return Tokenizer(path)


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    require_extra("text", f"Reading {path}", "pyarrow")
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            if "text" not in (names := file.schema_arrow.names):
                raise InputError(
                    f"{path} has no column named text, only {plain(', '.join(names))}. "
                    "Rename the column of documents, or move the file away."
                )
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is truncated or corrupt ({plain(error)}). Get a fresh copy."
        ) from None


def _parquet_texts(path: Path, groups: list[int], first: int) -> Iterator[tuple[str, Any]]:
    with _parquet(path) as file:
        batches = file.iter_batches(1024, groups, ["text"], use_threads=False)
        texts = (text for batch in batches for text in batch.column(0).to_pylist())
        for number, text in enumerate(texts, first):
            yield f"row {number:,}", text


def _json_texts(path: Path, records: list[str], first: int) -> Iterator[tuple[str, Any]]:
    for number, record in enumerate(records, first):
        # A mark of byte order is left inside a file by joining files that have one.
        if not (record := record.strip().lstrip("\ufeff")):
            continue
        try:
            yield f"line {number:,}", json.loads(record)["text"]
        except (ValueError, RecursionError, KeyError, TypeError):
            raise InputError(
                f'{path}, line {number:,} is not a JSON object with the key "text". '
                "Give one document a line."
            ) from None


def _convert(argument: tuple[Path, Any, int], output: PartOutput, *, tokenizer: Path) -> list[int]:
    """Returns how many documents it kept, and how many were empty."""
    path, encode = argument[0], _tokenizer(tokenizer, tokenizer.stat().st_mtime_ns).encode
    waiting: list[np.ndarray] = []
    kept = empty = 0

    def flush() -> None:
        ids = np.concatenate([np.zeros(0, np.uint16), *waiting])
        splitting.divide(splitting.Documents(ids, np.fromiter(map(len, waiting), int)), output)
        waiting.clear()

    for place, text in (_parquet_texts if _is_parquet(path) else _json_texts)(*argument):
        if text is None or text == "":
            empty += 1
            continue
        if not isinstance(text, str) or len(text) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(
                f"{path}, {place}: the text is not a string of at most "
                f"{MAX_DOCUMENT_CHARACTERS:,} characters. Correct or remove it."
            )
        # JSON can spell half of a surrogate pair, which is no character.
        waiting.append(np.array(encode(text.encode(errors="replace").decode()), np.uint16))
        kept += 1
        if len(waiting) == 1024:
            flush()
    flush()
    return [kept, empty]


def _bundles(items: Iterable[tuple[Any, int, int]]) -> Iterator[tuple[list[Any], int, int]]:
    """Joins items of so many bytes and rows. Gives them with their first row, and their bytes."""
    bundle, size, first, after = [], 0, 1, 1
    for item, item_bytes, rows in items:
        bundle.append(item)
        size, after = size + item_bytes, after + rows
        if size >= PART_BYTES:
            yield bundle, first, size
            bundle, size, first = [], 0, after
    if bundle:
        yield bundle, first, size


def _row_groups(path: Path) -> list[tuple[int, int, int]]:
    with _parquet(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return [(n, group.total_byte_size, group.num_rows) for n, group in enumerate(groups)]


def convert(output: Writer, files: Sequence[Path], tokenizer: Path) -> None:
    # Every Parquet file is opened now, so that a damaged one is not found hours later.
    groups = {path: _row_groups(path) for path in filter(_is_parquet, files)}

    def parts() -> Iterator[Part]:
        for path in files:
            # Escapes make a line longer than its text.
            records = lines.read(path, 2 * MAX_DOCUMENT_CHARACTERS)
            items = groups[path] if path in groups else ((r, len(r) + 1, 1) for r in records)
            for bundle, first, size in _bundles(items):
                yield Part(str(path), (path.absolute(), bundle, first), [path, tokenizer], size)

    on_disk = sum(path.stat().st_size for path in files)
    unpacked = sum(size for rows in groups.values() for _, size, _ in rows)
    counts = convert_parts(
        output,
        functools.partial(_convert, tokenizer=tokenizer.absolute()),
        parts(),
        label="Tokenizing",
        # Two bytes for an id, which stands for four or five of text.
        needed_bytes=max(on_disk, unpacked) * 2 // 5,
        total=unpacked if len(groups) == len(files) else None,
        workers=1 if on_disk < PART_BYTES else None,
    )
    kept, empty = (sum(count[column] for count in counts) for column in range(2))
    output.info.update(documents=kept, empty_documents=empty)
    if empty:
        _log.info("Left out %d empty documents.", empty)
