"""From each kind of source to the same sentence pairs."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest

from algorithmic_efficiency.data.prepare import subwords
from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.wmt import corpus, text_files
from tests.data.sources import md5_order, open_data, prepare
from tests.support import algoeff

WORDS = ["größer", "als", "die", "Katze", "larger", "than", "the", "cat", "3,5", "&amp;"]


def sentences(seed, count=20):
    return [" ".join(words) for words in np.random.RandomState(seed).choice(WORDS, (count, 5))]


def pairs_of(seed):
    return list(zip(sentences(seed), sentences(seed + 100), strict=True))


OWN = {split: pairs_of(seed) for seed, split in enumerate(SPLITS)}


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "wmt_sentencepiece_model"
    path.write_bytes(subwords.Tokenizer.train(sentences(0, 200), 40, "bpe").model)
    return path


def stored(data, split):
    detokenize, ends = subwords.Detokenizer(data), data.array(f"{split}/lengths").cumsum(axis=0)
    sides = (
        map(detokenize, np.split(data.array(f"{split}/{side}"), ends[:-1, column].tolist()))
        for column, side in enumerate(("inputs", "targets"))
    )
    return list(zip(*sides, strict=True))


def write_own(folder, save=str.encode, splits=OWN):
    folder.mkdir()
    for stem, pairs in zip(("train", "dev", "test_2016"), splits.values(), strict=True):
        for language, side in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            (folder / f"{stem}.{language}").write_bytes(save("\n".join(side) + "\n"))
    return folder


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.rstrip().encode(),
        lambda text: (text + "\n \n" * ("Katze" in text[:30])).encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("die ", "die\t").replace("the ", "the\r").encode(),
    ],
)
def test_own_files_as_people_save_them(save, vocabulary, tmp_path):
    source = write_own(tmp_path / "raw", save)
    data = prepare("wmt", source, tmp_path / "data", tokenizer=str(vocabulary))
    assert {split: stored(data, split) for split in SPLITS} == OWN
    assert "not the benchmark's" in data.unofficial_reason


def test_empty_and_over_long_pairs_are_left_out_and_reported(vocabulary, tmp_path):
    longest, too_long = ("the" + "," * count for count in range(253, 255))
    assert subwords.Tokenizer.read(vocabulary).encode([longest])[1] == 256
    odd = [("", "cat"), ("die", " "), ("", ""), (too_long, "cat"), ("die", too_long)]
    splits = {**OWN, "validation": [*odd, ("die", longest), *OWN["validation"]]}
    flags = f"--source={write_own(tmp_path / 'raw', splits=splits)}", f"--tokenizer={vocabulary}"
    done = algoeff("data", "prepare", "--workload=wmt", f"--data_dir={tmp_path}", *flags)
    assert "Left out 2 pairs with an empty side" in done.output
    assert "Left out 2 validation pairs with over 256 ids" in done.output
    assert stored(open_data("wmt", tmp_path), "validation") == splits["validation"][5:]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.en", b"cat\n" * 19, r"train\.de has 20 lines, and .*train\.en fewer"),
        ("dev.en", b"cat\n" * 23, r"dev\.en has 23 lines, and .*dev\.de fewer"),
        ("dev.de", "a\nb\ngrößer\n".encode("cp1252"), r"dev\.de, line 3 is not UTF-8"),
        ("dev.de", "cat\n".encode("utf-16-le") * 20, r"dev\.de is not UTF-8"),
        ("dev.de", b"a\n" + b"x" * (1 << 21), r"dev\.de, line 2 is longer than the limit"),
        ("dev.de", gzip.compress(b"cat\n" * 20)[:-9], r"dev\.de is truncated"),
        ("dev.de", b"cat\n" * 19 + b"\n", "last sentences on different lines"),
        ("dev.de", b"\n" * 20, "last sentences on different lines"),
        ("val.de", b"cat\n", r"validation split needs exactly two files.*dev\.de, dev\.en, val"),
        ("test_2016.en", None, r"test split needs exactly two files"),
    ],
    ids=range(10),
)
def test_a_fault_is_named_and_nothing_is_written(name, content, message, vocabulary, tmp_path):
    path = write_own(tmp_path / "raw") / name
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare("wmt", path.parent, tmp_path, tokenizer=str(vocabulary))
    assert not (tmp_path / "algoeff" / "wmt").exists()


def public_members():
    """Archive -> member -> bytes, and each split's pairs under their TFDS keys."""
    archives, keyed = {}, {split: {} for split in SPLITS}
    for seed, entry in enumerate(text_files.CORPORA):
        pairs = pairs_of(seed)
        pairs[3] = ("", "cat")
        keyed[entry.split] |= {f"{entry.name}/0/{n}": p for n, p in enumerate(pairs) if all(p)}
        for member, side in zip(entry.members, zip(*pairs, strict=True), strict=True):
            lines = [line.replace("die ", "die\r") for line in side]
            if member.endswith(".sgm"):
                segments = (f'<seg id="{n}">{line}</seg>' for n, line in enumerate(side, 1))
                lines = ['<srcset setid="newstest2014">', "<p>", *segments, "</p>"]
            content = ("\n".join(lines) + "\n").encode()
            archives.setdefault(entry.archive.name, {"../outside": b"x"})[member] = content
    return archives, {s: [keyed[s][key] for key in md5_order(s, keyed[s])] for s in SPLITS}


def write_archives(folder, archives):
    folder.mkdir()
    for name, members in archives.items():
        with tarfile.open(folder / name, "w:gz") as archive:
            for member, content in members.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return folder


def test_archives_packed_or_not_give_the_pairs_in_the_order_of_tfds(tmp_path):
    archives, expected = public_members()
    for members in archives.values():
        for member in set(members) - {"../outside"}:
            (tmp_path / "unpacked" / member).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "unpacked" / member).write_bytes(members[member])
    for source in (write_archives(tmp_path / "packed", archives), tmp_path / "unpacked"):
        data = prepare("wmt", source, source / "data", vocab_size=34)
        assert {split: stored(data, split) for split in SPLITS} == expected
    assert not list(tmp_path.rglob("outside"))


def test_a_damaged_or_missing_archive_is_named(tmp_path):
    archives, _ = public_members()
    del archives["rapid2016.tgz"]["rapid2016.de-en.en"]
    source = write_archives(tmp_path / "raw", archives)
    with pytest.raises(InputError, match=r"rapid2016\.tgz lacks rapid2016\.de-en\.en"):
        prepare("wmt", source, tmp_path)
    (source / "dev.tgz").write_bytes((source / "dev.tgz").read_bytes()[:-6])
    with pytest.raises(InputError, match=r"dev\.tgz is truncated or corrupt"):
        prepare("wmt", source, tmp_path)
    (source / "dev.tgz").unlink()
    with pytest.raises(InputError, match=r"no test split\. Put dev\.tgz there"):
        prepare("wmt", source, tmp_path)


def test_the_vocabulary_is_trained_on_sixteen_records_of_each_shard_in_turn(tmp_path):
    pairs = corpus.Pairs.spool(tmp_path / "text", ((str(n), "en") for n in range(16 * 20)))
    shards = np.arange(16 * 20).reshape(16, 20)
    order = [*shards[:, :16].ravel(), *shards[:, 16:].ravel()]
    assert list(corpus.vocabulary_text(pairs)) == [text for n in order for text in (str(n), "en")]


def write_tfds(folder, name, splits):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

    from tests.data.write_tfds import write_records

    folder = folder / name / "de-en" / "1.0.0"
    folder.mkdir(parents=True)
    tfds.features.Translation(languages=("de", "en")).save_config(str(folder))
    for split, pairs in splits.items():
        records = [tf_example_pb2.Example() for _ in pairs]
        for record, pair in zip(records, pairs, strict=True):
            for language, text in zip(("de", "en"), pair, strict=True):
                record.features.feature[language].bytes_list.value.append(text.encode())
        serialized = [record.SerializeToString() for record in records]
        for shard, part in enumerate((serialized[:5], serialized[5:])):
            path = folder / f"{name}-{split}.tfrecord-{shard:05}-of-00002"
            write_records(path, part, "tfrecord")
    listed = [{"name": s, "shardLengths": ["5", str(len(p) - 5)]} for s, p in splits.items()]
    info = {"name": name, "configName": "de-en", "version": "1.0.0", "fileFormat": "tfrecord"}
    (folder / "dataset_info.json").write_text(json.dumps({**info, "splits": listed}))


@pytest.mark.slow
def test_a_run_converts_the_official_folder_with_its_vocabulary(vocabulary, tmp_path):
    archives, expected = public_members()
    official = tmp_path / "data" / "wmt"
    write_tfds(official, "wmt17_translate", {"train": expected["train"], "test": OWN["test"]})
    write_tfds(official, "wmt14_translate", {**expected, "train": OWN["train"]})
    (official / vocabulary.name).write_bytes(vocabulary.read_bytes())
    raw = write_archives(tmp_path / "raw", archives)
    from_raw = prepare("wmt", raw, tmp_path, tokenizer=str(official))
    assert open_data("wmt", official).content_hash == from_raw.content_hash
