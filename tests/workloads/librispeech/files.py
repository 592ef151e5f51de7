"""Small corpora in the public and the official layout, written without the code under test."""

import tarfile
import zlib

import numpy as np
import soundfile

WORDS = ("THE", "CAT", "DOESN'T", "SIT", "ON", "A", "MAT", "BUT", "DOG", "DOES")
SUBSETS = (
    *("train-clean-100", "train-clean-360", "train-other-500"),
    *("dev-clean", "dev-other", "test-clean"),
)
VOCAB_SIZE = 22


def utterance(name):
    """Its samples and its transcript."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    audio = random.randint(-32768, 32768, random.randint(14_000, 16_000)).astype(np.int16)
    return audio, " ".join(random.choice(WORDS, 3))


def names(subset):
    speaker = 11 + (*SUBSETS, "test-other").index(subset)
    return [f"{speaker}-{chapter}-{number:04}" for chapter in (1, 2) for number in range(3)]


def flac(root, subset, name):
    return root.joinpath("LibriSpeech", subset, *name.split("-")[:2], f"{name}.flac")


def transcripts(root, subset, name):
    return flac(root, subset, name).with_name(f"{name.rpartition('-')[0]}.trans.txt")


def add(root, subset, name, audio, text):
    path = flac(root, subset, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, 16_000)
    with transcripts(root, subset, name).open("a") as file:
        file.write(f"{name} {text}\n")


def write_raw(root, subsets=SUBSETS):
    for subset in subsets:
        for name in names(subset):
            add(root, subset, name, *utterance(name))
    return root


def write_archives(root, folder):
    """The members are in no helpful order."""
    folder.mkdir()
    for subset in (root / "LibriSpeech").iterdir():
        with tarfile.open(folder / f"{subset.name}.tar.gz", "w:gz", compresslevel=1) as archive:
            for path in sorted(subset.rglob("*.*"), key=lambda path: path.name[::-1]):
                archive.add(path, path.relative_to(root))
    return folder


def write_official(root, model):
    import sentencepiece

    folder = root / "librispeech"
    folder.mkdir(parents=True)
    (folder / "spm_model.vocab").write_bytes(model)
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model)
    for subset in SUBSETS:
        (folder / subset).mkdir()
        rows = [f"{row},{name}\n" for row, name in enumerate(reversed(names(subset)))]
        (folder / f"{subset}.csv").write_text("".join([",id\n", *rows]))
        for name in names(subset):
            audio, text = utterance(name)
            np.save(folder / subset / f"{name}_audio.npy", audio.astype(np.int64))
            ids = np.array(tokenizer.encode(text, add_eos=True), np.int32)
            np.save(folder / subset / f"{name}_targets.npy", ids)
    return folder
