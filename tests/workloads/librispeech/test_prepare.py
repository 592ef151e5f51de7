"""Preparing LibriSpeech from folders, archives, a mirror and the official set-up's folder."""

import dataclasses
import functools
import gzip
import http.server
import importlib.metadata
import io
import shutil
import threading

import numpy as np
import pytest
import soundfile

from algorithmic_efficiency.data import locate
from algorithmic_efficiency.data.prepare.subwords import Detokenizer, Tokenizer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.workloads._librispeech import corpus
from algorithmic_efficiency.workloads._librispeech.prepare import RECIPES
from tests import harness
from tests.data import sources
from tests.support import external
from tests.workloads.librispeech import files

NAME = "librispeech_conformer"
FLAG = "librispeech_tokenizer_vocab_path"
SUBSET = "train-clean-100"
FIRST = files.names(SUBSET)[0]
SPLITS = {"train": files.SUBSETS[:3], "validation": files.SUBSETS[3:5], "test": files.SUBSETS[5:]}


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")


def prepare(source, data_dir):
    return sources.prepare(NAME, source, data_dir, vocab_size=files.VOCAB_SIZE)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = files.write_raw(tmp_path_factory.mktemp("raw"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALGOEFF_PREPARE_WORKERS", "1")
        return root, prepare(root, tmp_path_factory.mktemp("data"))


@pytest.fixture
def raw(tmp_path):
    return files.write_raw(tmp_path / "raw", [SUBSET])


@pytest.fixture
def official(clean, tmp_path):
    return files.write_official(tmp_path, clean[1].array("vocabulary/model").tobytes())


def contents(data, split):
    """The samples and the transcript of each utterance, as the pipeline gives them."""
    pipeline = harness.make_pipeline(NAME, data)
    size = pipeline.size(split)
    shard = pipeline.assemble(split, np.arange(size), size)
    audio, labels = (
        [row[:length] for row, length in zip(*shard[name], strict=True)]
        for name in ("inputs", "targets")
    )
    assert all(ids[-1] == 2 for ids in labels)
    return list(zip(audio, map(Detokenizer(data), labels), strict=True))


def assert_holds(data, splits=SPLITS):
    for split, subsets in splits.items():
        wanted = [files.utterance(name) for subset in subsets for name in files.names(subset)]
        np.testing.assert_equal(contents(data, split), wanted)


def test_a_folder_gives_every_sample_and_word(clean):
    assert_holds(clean[1])
    assert "the test split has 6 utterances of test-clean, not 2,472" in clean[1].unofficial_reason


def test_only_the_whole_corpus_with_its_vocabulary_size_is_official(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "OFFICIAL_SIZES", {"train": 18, "validation": 12, "test": 6})
    assert "vocabulary has 22 pieces" in prepare(clean[0], tmp_path / "a").unofficial_reason
    monkeypatch.setattr(corpus, "VOCAB_SIZE", files.VOCAB_SIZE)
    assert sources.prepare(NAME, clean[0], tmp_path / "b").unofficial_reason is None


def test_the_archives_are_pinned_as_tensorflow_datasets_lists_them():
    listing = "tensorflow_datasets/datasets/librispeech/checksums.tsv"
    text = importlib.metadata.distribution("tensorflow-datasets").locate_file(listing).read_text()
    published = {tuple(line.split("\t")[1:]) for line in text.splitlines()}
    pinned = {(str(d.size_bytes), d.sha256, d.name) for d in RECIPES["librispeech"].downloads}
    assert len(pinned) == 6 and pinned < published


def test_archives_are_downloaded_from_a_mirror_and_read_in_parallel(clean, tmp_path, monkeypatch):
    recipe = RECIPES["librispeech"]
    unpinned = [dataclasses.replace(d, size_bytes=None, sha256=None) for d in recipe.downloads]
    monkeypatch.setitem(RECIPES, "librispeech", dataclasses.replace(recipe, downloads=unpinned))
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "2")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = files.write_archives(clean[0], tmp_path / "mirror")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            mirror = f"http://127.0.0.1:{server.server_port}"
            sources.prepare("librispeech_deepspeech", mirror, tmp_path, vocab_size=files.VOCAB_SIZE)
        finally:
            server.shutdown()
    assert_holds(sources.open_data(NAME, tmp_path))


@pytest.mark.parametrize("form", ["subset", "archive", "unzipped archive"])
def test_one_subset_can_be_named_by_itself(raw, tmp_path, form):
    source = raw / "LibriSpeech" / SUBSET
    if form != "subset":
        source = files.write_archives(raw, tmp_path / "archives") / f"{SUBSET}.tar.gz"
    if form == "unzipped archive":
        source.write_bytes(gzip.decompress(source.read_bytes()))
    data = prepare(source, tmp_path)
    assert_holds(data, dict.fromkeys(SPLITS, (SUBSET,)))
    assert "the validation split is training data" in data.unofficial_reason


@pytest.mark.parametrize(
    ("present", "wanted"),
    [
        ("test-clean test-other", "test-other test-clean test-clean"),
        ("dev-clean dev-other test-clean", "dev-other dev-clean test-clean"),
        ("train-clean-360 dev-clean", "train-clean-360 dev-clean dev-clean"),
        ("train-clean-100 test-clean test-other", "train-clean-100 test-other test-clean"),
    ],
)
def test_a_partial_copy_is_not_evaluated_on_training_data_if_it_has_other(present, wanted):
    assert list(corpus.choose_splits(present.split()).values()) == [[s] for s in wanted.split()]


def test_over_long_utterances_are_left_out_and_those_at_the_limit_kept(raw, tmp_path, caplog):
    for number, (samples, characters) in enumerate(
        [(320_000, 3), (320_001, 3), (999, 256), (9, 257)]
    ):
        text = ("THE " * 70)[: characters - 1] + "E"
        files.add(raw, SUBSET, f"11-3-{number}", np.zeros(samples, np.int16), text)
    added = contents(prepare(raw, tmp_path), "train")[6:]
    assert [(len(audio), len(text)) for audio, text in added] == [(320_000, 3), (999, 256)]
    assert "such as 11-3-2, have more labels than the audio has room for" in caplog.text


def test_a_letter_that_only_the_validation_split_has_gets_a_piece(raw, tmp_path):
    files.add(raw, "dev-clean", "1-1-0", np.ones(9000, np.int16), "OX")
    assert contents(prepare(raw, tmp_path), "validation")[0][1] == "OX"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("'", "\u2019").encode("utf-16"),
        lambda text: ("\n" + text.replace(" ", "\t ").replace("\n", " \n\n").rstrip()).encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_transcripts_as_people_save_them(raw, tmp_path, saved):
    path = files.transcripts(raw, SUBSET, FIRST)
    path.write_bytes(saved(path.read_text()))
    path.with_name(f"._{FIRST}.flac").write_bytes(b"\0\5\x16\7")
    assert_holds(prepare(raw, tmp_path), {"train": [SUBSET]})


def sound(audio, rate=16_000, subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), audio, rate, subtype, format="FLAC")
    return lambda _: file.getvalue()


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize(
    ("locator", "change", "message"),
    [
        (files.flac, None, f"transcript for {FIRST}, but no .flac"),
        (files.transcripts, None, f"{FIRST}.flac, but no line"),
        (files.flac, sound(np.zeros(900), rate=8000), f"{FIRST}.flac has 8,000 Hz"),
        (files.flac, sound(np.zeros((900, 2))), f"{FIRST}.flac has .* 2 channel"),
        (files.flac, sound(np.zeros(900), subtype="PCM_24"), f"{FIRST}.flac has .* PCM_24"),
        (files.flac, lambda old: old[: len(old) // 2], f"{FIRST}.flac is truncated"),
        (files.flac, lambda old: old[:9000] + bytes(9) + old[9009:], f"{FIRST}.flac is .* corrupt"),
        (files.flac, lambda old: b"", f"{FIRST}.flac is truncated"),
        (files.transcripts, lambda old: old + old, f"Line 4 .* second transcript for {FIRST}"),
        (files.transcripts, lambda old: old + b"11-1-9\n", "Line 4 .* no words for 11-1-9"),
        (files.transcripts, lambda old: old + b"\xe9", "11-1.trans.txt is not UTF-8"),
    ],
)
def test_a_bad_file_is_named(raw, tmp_path, archived, locator, change, message):
    path = locator(raw, SUBSET, FIRST)
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=message):
        prepare(files.write_archives(raw, tmp_path / "archives") if archived else raw, tmp_path)
    assert not (tmp_path / "algoeff" / "librispeech").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda old: old[: len(old) // 2],
        lambda old: old[:-8] + bytes(8),
        lambda old: (plain := gzip.decompress(old))[: plain.rindex(b"././@PaxHeader")],
        lambda old: b"<html>Not found</html>",
    ],
)
def test_a_damaged_archive_is_named(raw, tmp_path, change):
    path = files.write_archives(raw, tmp_path / "archives") / f"{SUBSET}.tar.gz"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=rf"{SUBSET}\.tar\.gz is truncated or corrupt"):
        prepare(path, tmp_path)


def test_preparation_continues_after_a_file_is_mended(clean, tmp_path, monkeypatch):
    root = shutil.copytree(clean[0], tmp_path / "raw")
    path = files.flac(root, "test-clean", files.names("test-clean")[-1])
    intact = path.read_bytes()
    path.write_bytes(intact[:100])
    with pytest.raises(InputError, match=path.name):
        prepare(root, tmp_path)
    path.write_bytes(intact)
    opened, original = [], soundfile.SoundFile
    monkeypatch.setattr(soundfile, "SoundFile", lambda file: opened.append(file) or original(file))
    assert prepare(root, tmp_path).content_hash == clean[1].content_hash
    assert opened == sorted(path.parent.glob("*.flac"))


def test_a_users_tokenizer_is_used_and_must_know_every_letter(official, raw, tmp_path):
    path = official / "spm_model.vocab"
    data = sources.prepare(NAME, raw, tmp_path / "a", tokenizer=str(path))
    assert data.array("vocabulary/model").tobytes() == path.read_bytes()
    files.add(raw, SUBSET, "11-3-0", np.ones(9000, np.int16), "THE OX")
    with pytest.raises(InputError, match="11-3-0, 'THE OX', has a character that the tokenizer"):
        sources.prepare(NAME, raw, tmp_path / "b", tokenizer=str(path))


def open_for_run(data_dir, tokenizer=""):
    spec = registry.workload(NAME)
    preparer = registry.workload_module(spec, "prepare")
    return locate.open_data(spec, preparer, data_dir, {FLAG: str(tokenizer)})


def test_the_official_folder_gives_the_same_data_as_the_raw_files(clean, official):
    assert open_for_run(official.parent).content_hash == clean[1].content_hash


def test_the_official_flag_supplies_a_missing_tokenizer(official, tmp_path):
    moved = (official / "spm_model.vocab").rename(tmp_path / "elsewhere.vocab")
    with pytest.raises(InputError, match=f"spm_model.vocab is not a file.*--{FLAG}"):
        open_for_run(official)
    assert_holds(open_for_run(official, moved))


def test_ids_of_another_vocabulary_are_refused(official):
    path = official / "spm_model.vocab"
    texts = [word[::-1] for word in files.WORDS]
    path.write_bytes(Tokenizer.train(texts, Tokenizer.read(path).size, "bpe").model)
    with pytest.raises(InputError, match="not the tokenizer that made these ids"):
        open_for_run(official)


def test_the_official_flag_must_name_the_tokenizer_of_the_data(clean, official, tmp_path):
    other, data_dir = tmp_path / "other.vocab", clean[1].folder.parents[1]
    other.write_bytes(Tokenizer.train(files.WORDS, 20).model)
    with pytest.raises(InputError, match=r"other\.vocab differs from .*spm_model\.vocab"):
        open_for_run(official, other)
    with pytest.raises(InputError, match=r"Cannot read .*none\.vocab"):
        open_for_run(data_dir, tmp_path / "none.vocab")
    assert open_for_run(data_dir, official / "spm_model.vocab").folder == clean[1].folder
    flags = f"--data_dir={data_dir}", f"--{FLAG}={other}"
    done = harness.run(tmp_path / "runs", *flags, workload=NAME, status=2)
    assert "other.vocab is not the tokenizer that" in done.output


@pytest.mark.parametrize(
    ("kind", "array", "message"),
    [
        ("audio", None, "which .*train-clean-100.csv lists"),
        ("audio", np.array([0, 40_000]), "does not hold 16-bit samples"),
        ("audio", np.zeros(9), "holds float64"),
        ("audio", np.array([{}]), "is truncated or corrupt"),
        ("targets", np.array([5, 1000, 2]), "does not fit the tokenizer"),
        ("targets", np.array([5, 6]), "does not fit the tokenizer"),
    ],
)
def test_a_bad_array_in_the_official_folder_is_named(official, kind, array, message):
    path = official / SUBSET / f"{FIRST}_{kind}.npy"
    path.unlink()
    if array is not None:
        np.save(path, array)
    with pytest.raises(InputError, match=f"{path.name},? {message}"):
        open_for_run(official)


def test_padding_that_is_too_short_is_refused_with_the_remedy(clean):
    with pytest.raises(InputError, match=r"--workload_options=audio_samples=15\d{3}"):
        harness.make_workload(NAME, "pytorch", clean[1], audio_samples=15_000)


def test_real_recordings(tmp_path):
    source = external("data/speech")
    with pytest.raises(InputError, match="--vocab_size"):
        sources.prepare(NAME, source, tmp_path)
    data = sources.prepare(NAME, source, tmp_path, vocab_size=100)
    assert data.info["subsets"]["train"] == ["test-other"]
    audio, text = contents(data, "test")[0]
    path = next(source.rglob("1089-134686-0000.flac"))
    np.testing.assert_array_equal(audio, soundfile.read(path, dtype="int16")[0])
    assert text.startswith("HE HOPED THERE WOULD BE STEW FOR DINNER")
