"""Where the sentence pairs and the vocabulary come from."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from algorithmic_efficiency.data.prepare import tfds
from algorithmic_efficiency.data.prepare.subwords import Tokenizer
from algorithmic_efficiency.data.recipe import Bundled, External, Options, Source
from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra

from . import VOCAB_SIZE, corpus, invented_languages, text_files
from .corpus import Pair, Pairs

_log = logging.getLogger(__name__)

_OFFICIAL_PAIRS = (5_906_184, 3000, 3003)
_OFFICIAL_VOCABULARY = "wmt_sentencepiece_model"
_TFDS = {"train": "wmt17_translate", "validation": "wmt14_translate", "test": "wmt14_translate"}

# Gives a split's pairs.
_Reader = Callable[[Writer, str], Pairs]


def _source(folder: Path, files: list[Path], read: _Reader, options: Options) -> Source:
    vocabulary = Path(options["tokenizer"]).expanduser() if "tokenizer" in options else None
    if vocabulary and "vocab_size" in options:
        raise InputError("--vocab_size is for a new vocabulary. Leave out it or --tokenizer.")
    if not options and (folder / _OFFICIAL_VOCABULARY).is_file():
        vocabulary = folder
    if vocabulary and vocabulary.is_dir():
        vocabulary /= _OFFICIAL_VOCABULARY

    def convert(output: Writer) -> None:
        require_extra("text", "Preparing wmt", "sentencepiece")
        tokenizer = Tokenizer.read(vocabulary) if vocabulary else None
        # The small splits first, so that a fault in them is found at once.
        splits = {split: read(output, split) for split in reversed(SPLITS)}
        for split, pairs in splits.items():
            if not len(pairs):
                raise InputError(f"{folder} has no {split} pair with text on both sides. Add some.")
        if tokenizer is None:
            size = options.get("vocab_size", VOCAB_SIZE)
            _log.info("Training a vocabulary of %d pieces", size)
            tokenizer = Tokenizer.train(corpus.vocabulary_text(splits["train"]), size)
        tokenizer.save(output)
        corpus.write(output, {split: splits[split] for split in SPLITS}, tokenizer)
        sizes = tuple(len(splits[split]) for split in SPLITS)
        if (sizes, tokenizer.size) != (_OFFICIAL_PAIRS, VOCAB_SIZE):
            output.unofficial_reason = (
                f"the data is not the benchmark's: its splits have {sizes} pairs and its "
                f"vocabulary {tokenizer.size} pieces, not {_OFFICIAL_PAIRS} and {VOCAB_SIZE}"
            )

    return Source(folder, [*files, *filter(None, [vocabulary])], convert)


def _tfds_folder(folder: Path, split: str) -> Path:
    return folder / _TFDS[split] / "de-en" / "1.0.0"


def _read_tfds(folder: Path, output: Writer, split: str) -> Pairs:
    version = _tfds_folder(folder, split)
    if not version.is_dir():
        raise InputError(f"{version} is missing, and has the {split} split. Copy it there.")

    def texts(column: tfds.Column) -> Iterator[str]:
        content = column.values.tobytes()
        for start, end in itertools.pairwise([0, *column.lengths.cumsum().tolist()]):
            try:
                yield content[start:end].decode()
            except UnicodeDecodeError:
                raise InputError(
                    f"{version} has text that is not UTF-8. Get a fresh copy."
                ) from None

    def pairs() -> Iterator[Pair]:
        for _, columns in tfds.chunks(version, [split], ["de", "en"]):
            yield from zip(texts(columns["de"]), texts(columns["en"]), strict=True)

    output.require_space(sum(path.stat().st_size for path in version.glob(f"*-{split}.*")))
    return Pairs.spool(output.scratch / f"{split}.text", pairs())


def _find_in(folder: Path, options: Options) -> Source | None:
    versions = [path for split in SPLITS[:2] if (path := _tfds_folder(folder, split)).is_dir()]
    if versions:
        files = [path for version in versions for path in tfds.files(version)]
        return _source(folder, files, functools.partial(_read_tfds, folder), options)

    if public := text_files.find_public(folder):

        def read_public(output: Writer, split: str) -> Pairs:
            if all(found.split != split for found in public):
                wanted = " or ".join(c.archive.name for c in text_files.CORPORA if c.split == split)
                raise InputError(f"{folder} has no {split} split. Put {wanted} there.")
            return text_files.read_public(output, split, public)

        files = sorted({path for paths in public.values() for path in paths})
        return _source(folder, files, read_public, options)

    if own := text_files.find_own(folder):

        def read_own(output: Writer, split: str) -> Pairs:
            text_files.check_own(folder, own)
            return text_files.read_own(output, split, own[split])

        return _source(folder, list(itertools.chain(*own.values())), read_own, options)
    return None


def _find(path: Path, options: Options) -> Source | None:
    folders = filter(Path.is_dir, (path / "wmt", path))
    return next(filter(None, (_find_in(folder, options) for folder in folders)), None)


def _make_mini(output: Writer) -> None:
    require_extra("text", "Making wmt_mini", "sentencepiece")
    splits = {
        split: Pairs.spool(output.scratch / f"{split}.text", pairs)
        for split, pairs in invented_languages.splits().items()
    }
    text = corpus.vocabulary_text(splits["train"])
    tokenizer = Tokenizer.train(text, invented_languages.VOCAB_SIZE, "bpe")
    tokenizer.save(output, with_model=False)
    corpus.write(output, splits, tokenizer, workers=1)


RECIPES = {
    "wmt": External(
        find=_find,
        expected="the official set-up's wmt folder, a folder of WMT's archives (packed or not), or "
        "a folder of aligned files: train.de, train.en, val.de, val.en, test.de and test.en",
        downloads=text_files.DOWNLOADS,
        options=("tokenizer", "vocab_size"),
    ),
    "wmt_mini": Bundled(
        make=_make_mini,
        content_hash="a68e9bcd132bb70f443edbe4c46e79e3d7ae22c06ccfc62f2f7344a7a287a40d",
        package="sentencepiece==0.2.3",
    ),
}
