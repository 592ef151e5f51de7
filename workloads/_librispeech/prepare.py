"""Where the speech comes from."""

from pathlib import Path

from algorithmic_efficiency.data.prepare import subwords
from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.data.recipe import Bundled, Download, External, Options, Source
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.errors import InputError

from . import corpus, generated, official_folder, raw_files

_RUN_FLAG = "librispeech_tokenizer_vocab_path"
# Each archive's size and SHA-256, as TensorFlow Datasets lists them.
_ARCHIVES = {
    "train-clean-100": (
        6_387_309_499,
        "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    ),
    "train-clean-360": (
        23_049_477_885,
        "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    ),
    "train-other-500": (
        30_593_501_606,
        "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
    ),
    "dev-clean": (337_926_286, "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
    "dev-other": (314_305_928, "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
    "test-clean": (346_663_984, "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
}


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
            Download(
                url=f"https://www.openslr.org/resources/12/{subset}.tar.gz",
                size_bytes=_ARCHIVES[subset][0],
                sha256=_ARCHIVES[subset][1],
            )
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
