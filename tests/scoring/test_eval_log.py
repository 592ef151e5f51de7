"""One log, damaged or saved by a spreadsheet: the same numbers, or a refusal with its cause."""

import csv
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import eval_log, layout, side_files
from algorithmic_efficiency.results.csv_log import CsvLog
from algorithmic_efficiency.scoring import times, trials

HEADER = "accumulated_eval_time,global_step,preemption_count,score,validation/wer\n"
CLEAN = (
    HEADER + "1.5,1,0,14.655,3.046284\n2.5,1870,0,1454.73,0.896608\n3.5,3740,0,2894.5,0.119012\n"
)
NUMBERS = [(14.655, 1, 3.046284), (1454.73, 1870, 0.896608), (2894.5, 3740, 0.119012)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module", params=["read", "read_columns"])
def read(tmp_path_factory, request):
    """Both readers, which must tolerate and refuse the same files."""
    path = tmp_path_factory.mktemp("log") / layout.EVALUATION_LOG

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if request.param == "read_columns":
            columns, remarks = eval_log.read_columns(path)
            steps = "counted_steps" if "counted_steps" in columns else "global_step"
            wanted = [columns.get(name, []) for name in ("score", steps, "validation/wer")]
            return list(zip(*wanted, strict=True)), " ".join(remarks)
        log, remarks = eval_log.read(path, "wer")
        return list(zip(log.seconds, log.steps, log.values, strict=True)), " ".join(remarks)

    return read


def rewritten(text, change=lambda row: row, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(map(change, csv.reader(io.StringIO(text))))
    return out.getvalue()


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "quoted decimal commas": rewritten(CLEAN, lambda row: [x.replace(".", ",") for x in row]),
    "grouped by commas": CLEAN.replace("1870", '"1,870"').replace("1454.73", '"1,454.73"'),
    "grouped by points": GERMAN.replace("1870", "1.870").replace("1454,", "1.454,"),
    "grouped by spaces": GERMAN.replace("1454,", "1\u202f454,"),
    "scientific": GERMAN.replace("1454,73", "1,45473E+03"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "reordered": rewritten(CLEAN, reversed),
    "re-cased": CLEAN.replace(HEADER, HEADER.replace("_", " ").title()),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "sep=;\nMy run\n\n" + GERMAN,
    "joined": CLEAN.replace("2.5,", HEADER + "2.5,"),
    "all quoted": rewritten(CLEAN, quoting=csv.QUOTE_ALL),
    "no final line break": CLEAN.rstrip(),
    "zeros after a crash": CLEAN + "\0" * 99,
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_numbers(read, content):
    assert read(content) == (NUMBERS, "")


REMARKED = {
    "Array": (CLEAN.replace("0.896608", '"Array(0.896608, dtype=float32)"'), 3, "line 3"),
    "tensor": (CLEAN.replace("0.896608", "tensor(0.896608)"), 3, "read as 0.896608"),
    "on a GPU": (CLEAN.replace("0.896608", "\"tensor([0.896608], device='cuda:0')\""), 3, "line 3"),
    "units": (CLEAN.replace(HEADER, HEADER + "s,steps,,s,rate\n"), 3, "line 2 is not an eval"),
    "totals": (CLEAN + "Total,5611,0,4363.885,0.01\n", 3, "line 5 is not an evaluation"),
    "cut between cells": (CLEAN[:-13], 2, "line 4 is cut off"),
    "cut in the value": (CLEAN[:-5], 2, "line 4 seems cut off"),
}


@pytest.mark.parametrize("content, rows, remark", REMARKED.values(), ids=REMARKED)
def test_damage_is_survived_and_named(read, content, rows, remark):
    numbers, remarks = read(content)
    assert numbers == NUMBERS[:rows]
    assert remark in remarks


@pytest.mark.parametrize(
    "cell, remarked",
    [("", False), ("nan", False), ("-inf", False), ("#N/A", True), ('"tensor([0.1, 0.2])"', True)],
)
def test_a_cell_without_a_number_keeps_its_row(read, cell, remarked):
    numbers, remarks = read(CLEAN.replace("0.896608", cell))
    assert not math.isfinite(numbers[1][2])
    assert numbers[2] == NUMBERS[2]
    assert bool(remarks) == remarked


def test_a_resumed_run_stays_in_file_order(read):
    numbers, remarks = read(CLEAN + "4.5,1870,1,1460.0,0.11\n")
    assert numbers == [*NUMBERS, (1460, 1870, 0.11)]
    assert "goes back on line 5" in remarks


def test_counted_steps_come_before_the_global_step(read):
    assert read("counted_steps,global_step,score,validation/wer\n8,2,1.0,0.5\n")[0] == [(1, 8, 0.5)]


REFUSED = {
    "both marks": (GERMAN.replace("0,896608", "0.896608"), "mixes decimal marks"),
    "either mark": ("score;validation/wer\n1,234;2,345\n", "decimal or a thousands mark"),
    "points taken for thousands": ("score;validation/wer\n14.655.245.780.944;3\n", "has the time"),
    "percent": (CLEAN.replace("0.896608", "89.66%"), "on line 3, '89.66%'"),
    "date": (CLEAN.replace("14.655", "14-Jun"), "on line 2, '14-Jun'"),
    "bare decimal commas": (CLEAN.replace(".", ","), "line 2 has 8 cells"),
    "short row": (CLEAN.replace("2.5,1870,", ""), "line 3 has 3 cells"),
    "two columns": (CLEAN.replace("accumulated_eval_time", "Score"), "more than one column score"),
    "sorted": (HEADER + "".join(CLEAN.splitlines(True)[:0:-1]), "sorted"),
    "negative time": (CLEAN.replace("14.655", "-14.655"), "line 2 has the time -14.655"),
    "workbook": (b"PK\x03\x04rest", "workbook"),
}


@pytest.mark.parametrize("content, cause", REFUSED.values(), ids=REFUSED)
def test_what_could_be_misread_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "no evaluation"),
        (HEADER, "no evaluation"),
        (HEADER[:20], "no evaluation"),
        (CLEAN.replace("validation/wer", "test/wer"), "no column validation/wer"),
    ],
)
def test_nothing_to_score(tmp_path, content, cause):
    (tmp_path / "log").write_text(content)
    with pytest.raises(eval_log.UnusableLogError, match=cause):
        eval_log.read(tmp_path / "log", "wer")
    assert "validation/wer" not in eval_log.read_columns(tmp_path / "log")[0]


def test_an_infinite_value_is_kept_in_the_columns_and_never_scored(tmp_path):
    for text in (CLEAN, GERMAN.replace("0,896608", "0.896608")):
        (tmp_path / "log").write_text(text.replace("0.896608", "-inf"))
        assert math.isnan(eval_log.read(tmp_path / "log", "wer")[0].values[1])
        assert eval_log.read_columns(tmp_path / "log")[0]["validation/wer"][1] == -math.inf


@pytest.mark.parametrize("name", ["decimal commas", "BOM and CRLF", "UTF-16", "re-cased", "title"])
def test_a_log_that_a_spreadsheet_saved_is_continued_in_the_harness_form(tmp_path, name):
    path, content = tmp_path / "log", SAME[name]
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    *_, last = csv.DictReader(CLEAN.splitlines())
    log = CsvLog(path)
    log.rewind(2, tmp_path / "replaced")
    log.append(last)
    log.close()
    assert path.read_text() == CLEAN


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        eval_log.read(tmp_path / "big", "wer")


def test_a_log_cut_anywhere_gives_only_true_rows(read):
    for length in range(CLEAN.index("\n2.5"), len(CLEAN)):
        numbers, _ = read(CLEAN[:length])
        assert numbers == NUMBERS[: len(numbers)]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(0, 1e6), st.floats(0, 50)), min_size=1, max_size=5))
def test_the_shortcut_and_the_careful_reader_agree(read, pairs):
    rows = [(seconds, i, value) for i, (seconds, value) in enumerate(sorted(pairs))]
    text = HEADER + "".join(f"0.5,{i},0,{seconds!r},{value!r}\n" for seconds, i, value in rows)
    assert read(text) == read(text.replace(",", ";").replace(".", ",")) == (rows, "")


@pytest.mark.parametrize("workload", rules.VERSIONS["2026"].scored)
def test_a_hit_is_what_the_rules_call_one(tmp_path, workload):
    goal = rules.VERSIONS["2026"].goals[workload]
    exact = goal.validation_target
    worse, better = (math.nextafter(exact, sign * goal.sign * math.inf) for sign in (-1, 1))
    for value, row in ((worse, None), (exact, 0), (better, 0), (math.nan, None)):
        (tmp_path / "log").write_text(f"score,validation/{goal.metric}\n1,{value!r}\n")
        trial = trials.Trial(
            **dict.fromkeys(("submission", "study", "workload", "framework", "name"), ""),
            log=eval_log.read(tmp_path / "log", goal.metric)[0],
            record=side_files.Record(),
            hyperparameters={},
        )
        assert times.outcome(trial, goal, goal.budget).reached_row == row
