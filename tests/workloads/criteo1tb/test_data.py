"""From generated files in the format of the click logs to batches, and the stream at real scale."""

import contextlib
import gzip
import itertools
import tracemalloc

import numpy as np
import pytest

from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.criteo1tb import generated, lines, prepare
from tests.data import sources
from tests.harness import make_pipeline
from tests.support import GOLDEN, algoeff
from tests.workloads.criteo1tb.case import blank_lines

REFERENCE = np.load(GOLDEN / "workloads" / "criteo1tb_parsing.npz")
LOG = generated.click_log(400).splitlines(keepends=True)
# In the order of their numbers, which is not that of their names.
DAYS = {2: LOG[:130], 10: LOG[130:300], 23: LOG[300:]}


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")


def parsed(text, block_bytes=1 << 20):
    blocks = (text[at : at + block_bytes] for at in range(0, len(text), block_bytes))
    return [np.concatenate(part) for part in zip(*lines.parse(blocks, "day_0"), strict=True)]


def write_days(folder):
    folder.mkdir()
    for day, content in DAYS.items():
        (folder / f"day_{day}.gz").write_bytes(gzip.compress(b"".join(content)))
    return folder


def test_parsing_matches_the_reference():
    inputs, labels = parsed("\n".join(REFERENCE["lines"]).encode())
    np.testing.assert_array_equal(inputs[:, 13:], REFERENCE["inputs"][:, 13:], strict=True)
    np.testing.assert_allclose(inputs[:, :13], REFERENCE["inputs"][:, :13], rtol=1e-6)
    np.testing.assert_array_equal(labels, REFERENCE["targets"])
    for column in range(26):
        fields = [line.split("\t")[14 + column] for line in REFERENCE["lines"]]
        tokens = "".join(field if len(field) == 8 else "0" * 8 for field in fields).encode()
        found = lines.fingerprint(np.frombuffer(tokens, "<u8"), column)
        np.testing.assert_array_equal(found, REFERENCE["fingerprints"][:, column], strict=True)


def test_minus_one_is_a_missing_token():
    np.testing.assert_equal(parsed(b"1" + b"\t-1" * 39), parsed(b"1" + b"\t" * 39))


@pytest.mark.parametrize("block_bytes", [len(LOG[0]), 1 << 20])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text[:-1],
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
        lambda text: text.replace(b"\t0\t", b"\t0.0\t"),
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(save, block_bytes):
    text = b"".join(LOG[:6])
    np.testing.assert_equal(parsed(save(text), block_bytes), parsed(text))


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (0, b"", "has '' in field 1"),
        (0, b"2", "has '2' in field 1"),
        (3, b"nan", "has 'nan' in field 4"),
        (3, b"1.234", r"has '1\.234' in field 4"),
        (3, b"1,234", "has '1,234' in field 4"),
        (14, b"1234567", "has '1234567' in field 15"),
        (39, b"1.23E+08", r"has '1\.23E\+08' in field 40"),
        (39, b"A6FD0F2D", "has 'A6FD0F2D' in field 40"),
        (20, b"\t", "has 41 of 40 fields"),
    ],
)
def test_a_wrong_line_is_named(field, value, message, line_end):
    fields = LOG[76].rstrip(b"\n").split(b"\t")
    fields[field] = value
    text = b"".join([*LOG[:76], b"\t".join(fields), b"\n", *LOG[77:90]])
    with pytest.raises(InputError, match=f"Line 77 of day_0 {message}"):
        parsed(text.replace(b"\n", line_end), block_bytes=7001)


def test_an_endless_line_is_refused_at_once():
    with pytest.raises(InputError, match="Line 1 of day_0 is longer than the limit"):
        list(lines.parse(itertools.repeat(b"0" * 4096), "day_0"))


def test_raw_days_and_official_pieces_give_the_same_data(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "PIECE_LINES", 50)
    monkeypatch.setattr(archives, "BLOCK_BYTES", 5000)
    raw = sources.prepare("criteo1tb", write_days(tmp_path / "raw"), tmp_path / "a")
    (official := tmp_path / "criteo1tb").mkdir()
    for day, content in DAYS.items():
        (official / f"day_{day}.csv").write_text("left over")
        for number, at in enumerate(range(0, len(content), 50)):
            (official / f"day_{day}_{number:02}").write_bytes(b"".join(content[at : at + 50]))
    assert sources.open_data("criteo1tb_resnet", official).content_hash == raw.content_hash

    assert raw.array("piece_offsets").tolist() == [0, 50, 100, 130, 180, 230, 280, 300]
    assert "400 lines of 3 days" in raw.unofficial_reason
    pipeline = make_pipeline("criteo1tb", raw)
    # The test split comes first in the last day.
    for split, own in (("train", LOG[:300]), ("test", LOG[300:353]), ("validation", LOG[353:])):
        assert pipeline.size(split) == len(own)
        order = np.r_[5 : len(own), 3, 0:3]
        batch = pipeline.assemble(split, order, len(own))
        for name, expected in zip(("inputs", "targets"), parsed(b"".join(own)), strict=True):
            np.testing.assert_array_equal(batch[name][:-1], expected[order])
            assert batch[name].dtype == np.float32 and not batch[name][-1].any()
        assert batch["weights"].tolist() == [True] * len(order) + [False]


def test_the_real_counts_give_the_official_splits():
    _, sizes = prepare.split_sizes([4_000_000_000, 195_197_692, 178_274_637])
    assert sizes == {"train": 4_195_197_692, "validation": 83_274_637, "test": 95_000_000}


def test_one_file_is_divided_and_too_little_is_refused(tmp_path):
    (path := tmp_path / "sample.tsv").write_bytes(b"".join(LOG))
    data = sources.prepare("criteo1tb", path, tmp_path / "a")
    assert data.info["examples"] == {"train": 360, "validation": 19, "test": 21}
    for content, message in ((LOG[:19], "is too short"), ([], "has no lines")):
        path.write_bytes(b"".join(content))
        with pytest.raises(InputError, match=rf"sample\.tsv {message}"):
            sources.prepare("criteo1tb", path, tmp_path / "b")


def test_a_cut_file_is_named_and_the_command_continues_once_it_is_mended(tmp_path):
    source = write_days(tmp_path / "raw")
    expected = sources.prepare("criteo1tb", source, tmp_path / "unbroken").content_hash
    whole = (source / "day_23.gz").read_bytes()
    (source / "day_23.gz").write_bytes(whole[:-20])
    flags = "--workload=criteo1tb", f"--source={source}", f"--data_dir={tmp_path}"
    env = {"ALGOEFF_PREPARE_WORKERS": "2"}
    failed = algoeff("data", "prepare", *flags, status=2, env=env)
    assert "day_23.gz is truncated" in failed.stderr and "parts are kept" in failed.stderr
    (source / "day_23.gz").write_bytes(whole)
    done = algoeff("data", "prepare", *flags)
    assert "Continuing" in done.stderr and expected in done.stdout


def test_an_epoch_shuffles_pieces_and_never_lines():
    pieces = [0, 70_000, 140_000, 150_000, 220_000, 220_001]
    pipeline = make_pipeline("criteo1tb", blank_lines(pieces[-1], pieces))
    epochs = [np.concatenate(list(pipeline.order(1, epoch, 0))) for epoch in (0, 1)]
    assert not np.array_equal(*epochs)
    for order in epochs:
        np.testing.assert_array_equal(np.sort(order), np.arange(pieces[-1]))
        assert set(order[1:][np.diff(order) != 1]) <= set(pieces)
    np.testing.assert_array_equal(np.hstack(list(pipeline.order(1, 1, 99_999))), epochs[1][99_999:])
    np.testing.assert_array_equal(pipeline.train_sample(1, 80_000)[5:90_000], epochs[0][5:80_000])


def test_the_real_size_needs_no_large_array():
    """As the last of 8 ranks, near the end of the second epoch."""
    size = prepare.OFFICIAL_SIZES["train"]
    pipeline = make_pipeline("criteo1tb", blank_lines(size, [*range(0, size, 5_000_000), size]))
    sharding, seen = Sharding(8, range(7, 8)), []

    class Backend:
        def __init__(self):
            self.sharding = self.training_sharding = sharding

        def evaluating(self, *model):
            return contextlib.nullcontext(model)

    class Workload:
        num_eval_train_examples = pipeline.spec.num_eval_train_examples

        def __init__(self):
            self.pipeline, self.backend = pipeline, Backend()

        def for_evaluation(self, *held):
            return held

        def place(self, batch):
            seen.append(batch)
            raise StopIteration

    tracemalloc.start()
    try:
        settings = {"seed": 0, "batch_size": 262_144, "sharding": sharding, "place": dict}
        queue = InputQueue(pipeline, position=2 * size - 300_000, **settings)
        for batch in itertools.islice(queue, 2):
            assert (np.diff(batch["inputs"][:, 0]) % 1000 == 1).all()
        for split in ("train", "validation"):
            with pytest.raises(StopIteration):
                Evaluator(Workload(), batch_size=131_072, splits=[split])(None, None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6
    assert seen[1]["inputs"][0, 0] == (size + 95_000_000 + 7 * 16_384) % 1000
