"""Where the documents come from."""

from collections.abc import Callable
from pathlib import Path

from algorithmic_efficiency.data.recipe import (
    Bundled,
    Download,
    External,
    HubFolder,
    Options,
    Source,
)
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

from . import (
    CONTEXT,
    MINI_CONTEXT,
    VALIDATION_SEQUENCES,
    invented_language,
    official_folders,
    raw_text,
    splitting,
)

_HUB = HubFolder(
    repository="HuggingFaceFW/fineweb-edu", path="sample/10BT", suffix=".parquet", extra="text"
)
_URL = f"https://huggingface.co/datasets/{_HUB.repository}/resolve/main/{_HUB.path}"
_FILES = 14
_TRAIN_SEQUENCES = 8_749_870
# Another split of the same documents has about as many. One file fewer is 7% less.
_TOLERANCE = 0.025
_MINI_VALIDATION_SEQUENCES = 375


def _finish(output: Writer, path: object, vocab_size: int, context: int = CONTEXT) -> None:
    tokens = {split: output.rows(f"{split}/tokens") for split in ("train", "validation")}
    for split, count in tokens.items():
        if not count:
            raise InputError(
                f"{path} has no document for the {split} split. A tenth of the documents are "
                "held out for validation: give more of them."
            )
    train, validation = (count // (context + 1) for count in tokens.values())
    examples = {"train": train, "validation": min(validation, VALIDATION_SEQUENCES)}
    output.info.update(vocab_size=vocab_size, tokens=tokens, examples=examples)
    if abs(train / _TRAIN_SEQUENCES - 1) > _TOLERANCE or validation < VALIDATION_SEQUENCES:
        output.unofficial_reason = (
            f"the data is not FineWeb-Edu's 10BT sample: it has {train:,} training and "
            f"{validation:,} validation sequences, not about {_TRAIN_SEQUENCES:,} and "
            f"{VALIDATION_SEQUENCES:,}"
        )
    elif vocab_size != official_folders.VOCAB_SIZE:
        output.unofficial_reason = f"the tokenizer is not GPT-2's: it has {vocab_size:,} ids"


def _find_official(folder: Path) -> Source | None:
    train, validation = (official_folders.files(folder / name) for name in ("train", "val"))

    def source(files: list[Path], convert: Callable[[Writer], None]) -> Source:
        def convert_and_finish(output: Writer) -> None:
            convert(output)
            _finish(output, folder, official_folders.VOCAB_SIZE)

        return Source(folder, files, convert_and_finish)

    if train and validation:
        return source(
            train + validation, lambda out: official_folders.convert_divided(out, train, validation)
        )
    undivided = folder if folder.name == "fwedu_10B_tokenized" else folder / "fwedu_10B_tokenized"
    if files := official_folders.files(undivided):
        return source(files, lambda out: official_folders.convert_undivided(out, files))
    return None


def _find_raw(path: Path, options: Options) -> Source | None:
    folder = next(filter(Path.is_dir, (path / "sample" / "10BT", path)), None)
    files = sorted(filter(raw_text.is_document_file, folder.iterdir() if folder else [path]))
    if not files:
        return None
    named = Path(options["tokenizer"]).expanduser() if "tokenizer" in options else None
    if named and named.is_dir():
        named /= raw_text.TOKENIZER_FILE

    def convert(output: Writer) -> None:
        tokenizer = named or raw_text.download_tokenizer()
        vocab_size = raw_text.Tokenizer(tokenizer).size
        raw_text.convert(output, files, tokenizer)
        splitting.choose_validation(output)
        _finish(output, path, vocab_size)

    return Source(path, [*files, *filter(None, [named])], convert, is_offline=False)


def _find(path: Path, options: Options) -> Source | None:
    if official := _find_official(path / "fineweb_edu_10B") or _find_official(path):
        if options:
            raise InputError(f"{official.path} is tokenized already. Leave --tokenizer out.")
        return official
    return _find_raw(path, options)


def _make_mini(output: Writer) -> None:
    splitting.divide(invented_language.documents(), output)
    splitting.choose_validation(output, tokens=_MINI_VALIDATION_SEQUENCES * (MINI_CONTEXT + 1))
    _finish(output, "The generator", invented_language.VOCAB_SIZE, MINI_CONTEXT)


RECIPES = {
    "finewebedu_lm": External(
        find=_find,
        expected="a Parquet or JSON Lines file of documents with a field named text, a folder of "
        "such files, or the official set-up's fineweb_edu_10B folder",
        downloads=[Download(url=f"{_URL}/{number:03}_00000.parquet") for number in range(_FILES)],
        hub=_HUB,
        options=("tokenizer",),
    ),
    "finewebedu_lm_mini": Bundled(
        make=_make_mini,
        content_hash="2d686d5e9e299d31e813deddcad275d28cfaeb37a1a5a8803de5d9559a505e9a",
        package="numpy>=2",
    ),
}
