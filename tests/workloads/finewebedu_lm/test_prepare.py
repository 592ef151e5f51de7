"""From each kind of source to the same sequences, with no document in both splits."""

import functools
import gzip
import http.server
import json
import math
import os
import shutil
import threading

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.finewebedu_lm import data as sequences
from algorithmic_efficiency.workloads.finewebedu_lm import raw_text, splitting
from tests.data.sources import open_data, prepare
from tests.harness import key, make_pipeline, make_workload
from tests.support import algoeff
from tests.workloads.finewebedu_lm.case import token_stream

NAME = "finewebedu_lm"
WORDS, END = ["größer", "the", "cat", "sat", "on", "mats"], 6
_random = np.random.RandomState(0)
IDS = [_random.randint(6, size=_random.randint(8, 14)).tolist() for _ in range(300)]
# A third of the documents come twice.
IDS += IDS[:150]
TEXTS = [" ".join(WORDS[i] for i in ids) for ids in IDS]
DOCUMENTS = [(*ids, END) for ids in IDS]
JSON_LINES = "".join(json.dumps({"id": 1, "text": t}, ensure_ascii=False) + "\n" for t in TEXTS)


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    vocabulary = {word: i for i, word in enumerate([*WORDS, "<|endoftext|>"])}
    content = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "the"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return str(folder)


def documents(data, split):
    tokens = data.array(f"{split}/tokens")
    parts = np.split(tokens, np.flatnonzero(tokens == END)[:-1] + 1)
    return [tuple(part.tolist()) for part in parts]


@pytest.fixture(scope="module")
def plain(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    (folder / "a.jsonl").write_text(JSON_LINES)
    return prepare(NAME, folder / "a.jsonl", folder, tokenizer=tokenizer)


def test_no_document_is_lost_cut_or_on_both_sides(plain):
    train, validation = documents(plain, "train"), documents(plain, "validation")
    assert train == [document for document in DOCUMENTS if document not in validation]
    assert sorted(validation) == sorted(set(DOCUMENTS) - set(train))
    assert 15 <= len(validation) <= 45
    assert validation != sorted(validation, key=DOCUMENTS.index)
    assert "not FineWeb-Edu" in plain.unofficial_reason


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(JSON_LINES.encode()),
        JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        JSON_LINES.rstrip().encode("utf-16"),
        ('{"text": ""}\n{"text": null}\n\ufeff' + JSON_LINES).encode(),
    ],
    ids=["gzip", "windows", "utf-16", "empty documents"],
)
def test_json_lines_as_people_save_them(content, plain, tokenizer, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(content)
    assert prepare(NAME, tmp_path, tmp_path, tokenizer=tokenizer).content_hash == plain.content_hash


def test_parquet_files_in_many_parts_and_processes(plain, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(raw_text, "PART_BYTES", 2000)
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "2")
    folder = tmp_path / "raw" / "sample" / "10BT"
    folder.mkdir(parents=True)
    for name, texts in (("001", TEXTS[200:]), ("000", TEXTS[:200])):
        table = pyarrow.table({"url": texts[::-1], "text": texts})
        parquet.write_table(table, folder / f"{name}.parquet", row_group_size=30)
    data = prepare(NAME, tmp_path / "raw", tmp_path, tokenizer=tokenizer)
    assert data.content_hash == plain.content_hash


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSON_LINES + '{"text": "cut', "line 451 is not a JSON object"),
        ("a.jsonl", '\n{"content": "cat"}', 'line 2 is not a JSON object with the key "text"'),
        ("a.jsonl", "[" * 100_000, "line 1 is not a JSON object"),
        ("a.jsonl", '{"text": 5}', "line 1: the text is not a string"),
        ("a.jsonl", '{"text": "cat"}', "no document for the (train|validation) split"),
        ("a.jsonl", "", "no document for the train split"),
        ("a.parquet", "PAR1 cut short", r"a\.parquet is truncated or corrupt"),
        ("a.parquet", {"content": ["cat"]}, "no column named text, only content"),
        ("a.parquet", {"text": [1]}, "row 1: the text is not a string"),
    ],
    ids=range(9),
)
def test_a_fault_is_named_and_nothing_is_written(name, content, message, tokenizer, tmp_path):
    if isinstance(content, dict):
        parquet.write_table(pyarrow.table(content), tmp_path / name)
    else:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        prepare(NAME, tmp_path / name, tmp_path, tokenizer=tokenizer)
    assert not (tmp_path / "algoeff" / NAME).exists()


def test_only_preparation_asks_for_the_tokenizer_and_says_what_to_do_without_it(tmp_path):
    (tmp_path / "a.jsonl").write_text(JSON_LINES)
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    flags = f"--workload={NAME}", f"--data_dir={tmp_path}"
    assert "with --tokenizer" in algoeff("data", "prepare", *flags, env=env, status=2).output
    with pytest.raises(InputError, match="holds no prepared data"):
        open_data(NAME, tmp_path)
    with pytest.raises(InputError, match=r"a\.jsonl is not a tokenizer"):
        prepare(NAME, tmp_path, tmp_path, tokenizer=str(tmp_path / "a.jsonl"))


@pytest.mark.slow
@pytest.mark.skipif(os.environ.get("HF_HUB_OFFLINE") == "1", reason="needs the Hugging Face hub")
def test_the_hubs_tokenizer_gives_gpt2s_ids():
    tokenizer = raw_text.Tokenizer(raw_text.download_tokenizer())
    assert tokenizer.size == 50_257
    assert tokenizer.encode("Hello world!\n") == [15496, 995, 0, 198, 50256]
    assert len(tokenizer.encode(" the" * 3000)) == 3001


def write_arrow(folder, rows):
    """As `save_to_disk` of Hugging Face's datasets does."""
    folder.mkdir(parents=True)
    names = [f"data-0000{number}-of-00002.arrow" for number in range(2)]
    for name, part in zip(names, (rows[:9], rows[9:]), strict=True):
        table = pyarrow.table({"input_ids": pyarrow.array(part, pyarrow.list_(pyarrow.int32()))})
        with pyarrow.ipc.new_stream(folder / name, table.schema) as writer:
            writer.write_table(table, max_chunksize=50)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in names]})
    )


def write_snapshot(folder, rows):
    """As `tf.data.Dataset.save` does: a TFRecord file of TensorProto messages."""
    from tensorboard.compat.proto import tensor_pb2, types_pb2
    from tensorboard.summary.writer.record_writer import RecordWriter

    shard = folder / "123" / "00000000.shard"
    shard.mkdir(parents=True)
    (folder / "dataset_spec.pb").touch()
    with (shard / "00000000.snapshot").open("wb") as file:
        for row in rows:
            content = np.array(row, np.int64).tobytes()
            tensor = tensor_pb2.TensorProto(dtype=types_pb2.DT_INT64, tensor_content=content)
            tensor.tensor_shape.dim.add(size=len(row))
            RecordWriter(file).write(tensor.SerializeToString())


def test_the_official_tokenized_folder_gives_what_its_text_does(plain, tmp_path):
    write_arrow(tmp_path / "fineweb_edu_10B" / "fwedu_10B_tokenized", [*DOCUMENTS, ()])
    assert open_data(NAME, tmp_path).content_hash == plain.content_hash


@pytest.mark.parametrize("write", [write_arrow, write_snapshot])
def test_an_official_split_keeps_its_validation_and_loses_its_leak(write, tmp_path, monkeypatch):
    train, validation = [(), (1,) * 20_000 + (END,), *DOCUMENTS], DOCUMENTS[100:200]
    monkeypatch.setattr(splitting, "VALIDATION_TOKENS", sum(map(len, validation[:60])) - 1)
    write(tmp_path / "train", train)
    write(tmp_path / "val", validation)
    data = open_data(NAME, tmp_path)
    assert documents(data, "validation") == validation[:60]
    assert documents(data, "train") == [row for row in train[1:] if row not in validation[:60]]
    assert data.info["leaked_documents"] == 110


@pytest.mark.parametrize("write", [write_arrow, write_snapshot])
def test_a_damaged_official_folder_is_named(write, tmp_path):
    write(tmp_path / "train", [*DOCUMENTS, (50_257,)])
    write(tmp_path / "val", DOCUMENTS)
    with pytest.raises(InputError, match=r"train.*an id outside"):
        open_data(NAME, tmp_path)
    path = max((tmp_path / "val").rglob("*0*.[as][rn]*"), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match=rf"Cannot use .*{path.name}"):
        open_data(NAME, tmp_path)


def test_a_snapshot_that_was_saved_twice_is_not_read_twice(tmp_path):
    for split in ("train", "val"):
        write_snapshot(tmp_path / split, DOCUMENTS)
    shutil.copytree(tmp_path / "val" / "123", tmp_path / "val" / "456")
    with pytest.raises(InputError, match="saved more than once, into 123 and 456"):
        open_data(NAME, tmp_path)


def test_the_public_files_from_a_mirror(plain, tokenizer, tmp_path):
    for number, texts in enumerate(np.array_split(TEXTS, 14)):
        parquet.write_table(pyarrow.table({"text": texts}), tmp_path / f"{number:03}_00000.parquet")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        data = prepare(NAME, mirror, tmp_path / "data", tokenizer=tokenizer)
        server.shutdown()
    assert data.content_hash == plain.content_hash


def test_sequences_are_disjoint_and_perplexity_covers_the_scored_ones(monkeypatch):
    monkeypatch.setattr(sequences, "VALIDATION_SEQUENCES", 11)
    data, sizes = token_stream(50, 100), {"width": 8, "heads": 2, "mlp_width": 8, "layers": 1}
    workload = make_workload(NAME, "pytorch", data, **sizes, context=6)
    assert [workload.pipeline.size(split) for split in ("train", "validation")] == [14, 11]
    params, _ = workload.init_model_fn(key(workload))
    rows = workload.backend.place(data.array("tokens")[:77].reshape(11, 7).astype(np.int64))
    likelihoods = params(rows[:, :-1]).log_softmax(-1).gather(-1, rows[:, 1:, None])
    results = Evaluator(workload, batch_size=4, splits=["validation", "test"])(params, None)
    assert results["validation/ppl"] == pytest.approx(math.exp(-likelihoods.mean().item()), 1e-6)
    assert "test/ppl" not in results
    with pytest.raises(InputError, match="100 tokens, and a sequence needs 1,025"):
        make_pipeline(NAME, data)
