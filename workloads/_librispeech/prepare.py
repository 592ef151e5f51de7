"""Where the speech comes from."""

from pathlib import Path

from algorithmic_efficiency.data.prepare import subwords
from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.data.recipe import Bundled, Download, External, Options, Source
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.errors import InputError

from . import corpus, generated, official_folder, raw_files

_RUN_FLAG = "librispeech_tokenizer_vocab_path"


def _find(path: Path, options: Options) -> Source | None:
    if "tokenizer" in options and "vocab_size" in options:
        raise InputError("--tokenizer has a size of its own. Leave out --vocab_size.")
    return official_folder.find(path, options) or raw_files.find(path, options)


def _check_tokenizer(data: Prepared, options: Options) -> None:
    """Ids that are decoded by another tokenizer than made them would give a wrong WER."""
    if "tokenizer" not in options:
        return
    path = Path(options["tokenizer"]).expanduser()
    if File(path).read(subwords.MAX_MODEL_BYTES) != data.array("vocabulary/model").tobytes():
        raise InputError(
            f"--{_RUN_FLAG}={path} is not the tokenizer that {data.folder} was prepared with. "
            "Leave the flag out, as the data includes its tokenizer, or prepare it again with "
            "--tokenizer and --overwrite."
        )


RECIPES = {
    "librispeech": External(
        find=_find,
        expected="a folder of LibriSpeech's archives (such as dev-clean.tar.gz), the LibriSpeech "
        "folder that they unpack to, or the librispeech folder of the official set-up",
        downloads=[
            Download(url=f"https://www.openslr.org/resources/12/{subset}.tar.gz")
            for subset in corpus.BENCHMARK_SUBSETS
        ],
        options=("tokenizer", "vocab_size"),
        run_flags={_RUN_FLAG: "tokenizer"},
        check=_check_tokenizer,
    ),
    "librispeech_mini": Bundled(
        make=generated.make,
        content_hash="cf9b53a53bea7cc704b620c2a3a2976310eb2cfbab26588c1fa75e5f5227479b",
        package="sentencepiece==0.2.3",
    ),
}
