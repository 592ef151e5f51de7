"""Tables of SMILES as people save them: each gives the clean table's data, or a clear error."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency import api
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tables
from tests.data import sources
from tests.support import algoeff, external

# 40 rings, each its own scaffold. The ring's size tells which row a graph came from.
SIZES = range(3, 43)
HEADER = ["smiles", "toxic", "soluble"]
ROWS = [[f"C1{'C' * (n - 2)}C1", str(n % 2), ["0", "1", ""][n % 3]] for n in SIZES]


def text(rows=ROWS, header=HEADER, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n", **dialect).writerows([header, *rows])
    return buffer.getvalue()


def spelt(one, zero, missing="", **dialect):
    words = {"1": one, "0": zero, "": missing}
    return text([[row[0], *map(words.get, row[1:])] for row in ROWS], **dialect)


def with_column(name, cell, first=False):
    rows = [[*row, cell(index)] for index, row in enumerate(ROWS)]
    table = [row[-1:] + row[:-1] if first else row for row in ([*HEADER, name], *rows)]
    return text(table[1:], table[0])


def with_line(number, line, table=None):
    lines = (table or text()).split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


def convert(folder, content, **options):
    (folder / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return sources.prepare("ogbg_custom", folder / "table.csv", folder, True, **options)


def labels_by_size(data):
    graphs = [graph for split in SPLITS for graph in sources.graphs(data, split)]
    return sorted((len(graph["node_feat"]), graph["labels"]) for graph in graphs)


EXPECTED = [(n, [n % 2, [0, 1, -1][n % 3]]) for n in SIZES]
SAME = {
    "clean": text(),
    "gzip": gzip.compress(text().encode(), mtime=0),
    "a UTF-8 mark before Windows-1252": b"\xef\xbb\xbf" + with_column("né", str).encode("cp1252"),
    "tabs": text(delimiter="\t"),
    "bars": text(delimiter="|"),
    "semicolons and decimal commas": spelt("1,0", "0,0", delimiter=";"),
    "tabs and decimal commas": spelt("1,0", "0,0", delimiter="\t"),
    "quoted decimal commas": spelt("1,0", "0,0"),
    "separator line": "sep=;\n" + text(delimiter=";"),
    "all quoted": text(quoting=csv.QUOTE_ALL, delimiter=";"),
    "BOM and CRLF": "\ufeff" + text().replace("\n", "\r\n"),
    "CR": text().replace("\n", "\r"),
    "UTF-16": text(delimiter="\t").encode("utf-16"),
    "Windows-1252": with_column("name", lambda i: f"caf\xe9 {i}").encode("cp1252"),
    "no last line end": text().rstrip("\n"),
    "spaces": text().replace(",", " , "),
    "capitals": text(header=["SMILES", *HEADER[1:]]),
    "longer name": text(header=["Canonical SMILES", *HEADER[1:]]),
    "SMILES last": text([[*row[1:], row[0]] for row in ROWS], [*HEADER[1:], "smiles"]),
    "floats": spelt("1.0", "0.0", "NaN"),
    "savetxt": spelt("1.000e+00", "0.000e+00", "nan"),
    "booleans": spelt("TRUE", "false", "NA"),
    "German": spelt("WAHR", "FALSCH", "#NV", delimiter=";"),
    "words": spelt("Active", "Inactive", "n/a"),
    "pandas index": with_column("", str, first=True),
    "id": with_column("id", str, first=True),
    "measurement": with_column("logP", lambda i: i / 4),
    "constant": with_column("version", lambda i: 1),
    "notes": with_column("notes", lambda i: f'a, "b";\n{i}'),
    "stray quote": text().replace("\n", ',5" vial\n'),
    "title": "Assays, by SMILES\nExported today;;\n\n,,\n" + text(),
    "title and semicolons": "SMILES, labels, notes, and more\n" + text(delimiter=";"),
    "empty rows": text().replace("\n", "\n\n,,\n"),
    "empty first column": "," + text().replace("\n", "\n,"),
    "delimiter after each row": text([[*row, ""] for row in ROWS]),
    "empty last cells dropped": text().replace(",\n", "\n"),
    "units": with_line(2, ",yes/no,yes/no"),
    "totals": text() + "Total,20,13\n",
    "header repeated": with_line(20, ",".join(HEADER)),
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_as_people_save_it(tmp_path, name):
    data = convert(tmp_path, SAME[name])
    assert data.info["tasks"] == ["toxic", "soluble"]
    assert labels_by_size(data) == EXPECTED
    assert data.info["examples"] == {"train": 32, "validation": 4, "test": 4}


SORTED = text([[row[0], int(index >= 20)] for index, row in enumerate(ROWS)], HEADER[:2])
TWO_SMILES = with_column("parent_smiles", lambda i: "C").replace("smiles", "salt_smiles", 1)
THIRD_VALUE = with_column("potent", lambda i: [1, -1, -1][i % 3])
REFUSED = {
    "is empty": "\n\n",
    "no column with SMILES in its name.* 'structure', 'toxic'": text().replace(
        "smiles", "structure"
    ),
    "needs a header row": text(ROWS[1:], ROWS[0]),
    "valid SMILES below it": text([]),
    "several columns.*'salt_smiles', 'parent_smiles'": TWO_SMILES,
    "line 7: 'toxic' has 'l'": with_line(7, "CCO,l,0"),
    "line 7: 'soluble' has '0.5'": with_line(7, "CCO,1,0.5"),
    "line 3: 'potent' has '-1'": THIRD_VALUE,
    "'hit' has positives and gaps but no negatives": with_column("hit", lambda i: "1" * (i % 2)),
    "column 4 holds labels, but has no name": with_column("", lambda i: i % 2),
    "'toxic' occurs twice": with_column("toxic", lambda i: i % 2),
    r"no column of binary labels.*'toxic' \(not binary\)": spelt("2.5", "3.5"),
    "line 7: 4 cells, where the header on line 1 has 3": with_line(7, "CCO,1,0,"),
    "line 2: 5 cells": spelt("1,0", "0,0").replace('"', ""),
    "line 7: a quotation mark is never closed": with_line(7, 'CCO,1,"0'),
    "line 20: a second header": with_line(20, "smiles,soluble,toxic"),
    "ends in the middle of line 41": text()[:-3],
    "truncated or corrupt": gzip.compress(text().encode(), mtime=0)[:-20],
    "or is damaged": text().encode("utf-16")[:-1],
    "workbook or a zip": sources.zipped({"workbook.xml": ""}, "xl/"),
    "not UTF-8 text": bytes(range(256)),
    "most rows have no valid SMILES": text() + "aspirin,1,0\n" * 41,
    "has 9 molecules": text(ROWS[:9]),
    "None of the 4 validation molecules has a positive label.*--split=random": SORTED,
    "train split has no molecules.*scaffold": text([["C" * n, n % 2] for n in SIZES], HEADER[:2]),
    "limit of 10,000 columns": "smiles" + ",a" * 10_000,
    "limit of 5,000,000 lines": text() + "\n" * 5_000_000,
    "longer than the limit of 131,072": with_line(7, "C" * 200_000),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_ambiguous_or_broken_table_is_refused(tmp_path, message):
    with pytest.raises(InputError, match=message):
        convert(tmp_path, REFUSED[message])
    assert sources.leftovers(tmp_path) == []


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        convert(tmp_path, gzip.compress(text().encode() + b" " * (1 << 20)))


def test_flags_settle_what_is_ambiguous(tmp_path):
    assert labels_by_size(convert(tmp_path, TWO_SMILES, smiles_column="SALT_smiles")) == EXPECTED
    data = convert(tmp_path, THIRD_VALUE, label_columns=["Soluble", "toxic"])
    assert data.info["tasks"] == ["soluble", "toxic"]
    assert labels_by_size(data) == [(size, labels[::-1]) for size, labels in EXPECTED]
    assert convert(tmp_path, SORTED, split="random").array("validation/labels").any()
    with pytest.raises(InputError, match=r"'toxik'.*Choose from: 'toxic', 'soluble'"):
        convert(tmp_path, text(), label_columns=["toxik"])
    with pytest.raises(InputError, match="line 3: 'potent' has '-1'"):
        convert(tmp_path, THIRD_VALUE, label_columns=["potent"])


ODD_NAMES = ["rash, itch", "fever", '5" wheal', '"acute" pain', "a", "b", "a,b", "1,2,3-triazole"]


def odd_table(folder):
    """Writes a table with `ODD_NAMES`, and returns the flags that prepare it."""
    rows = [[row[0], *[row[1]] * len(ODD_NAMES)] for row in ROWS]
    (folder / "t.csv").write_text(text(rows, ["smiles", *ODD_NAMES]))
    return {"workload": "ogbg_custom", "source": folder / "t.csv", "data_dir": folder}


@pytest.mark.parametrize(
    ("given", "tasks"),
    [
        ("rash, itch", ["rash, itch"]),
        ("Fever, rash, itch,1,2,3-triazole,", ["fever", "rash, itch", "1,2,3-triazole"]),
        ('fever, "rash, itch"', ["fever", "rash, itch"]),
        ('"acute" pain,5" wheal', ['"acute" pain', '5" wheal']),
        ('"5"" wheal"', ['5" wheal']),
        ('"a","b"', ["a", "b"]),
        ('"a,b"', ["a,b"]),
        ("b,a", ["b", "a"]),
        (["a", "b"], ["a", "b"]),
        (["a,b", "rash, itch"], ["a,b", "rash, itch"]),
    ],
)
def test_a_label_may_have_commas_and_quotes_in_its_name(tmp_path, given, tasks):
    folder = api.prepare_data(**odd_table(tmp_path), label_columns=given, quiet=True)
    assert Prepared(folder).info["tasks"] == tasks


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("fever,a,b", """'"fever","a,b"' or --label_columns='"fever","a","b"'"""),
        ("fever,rash, ich", "names 'rash, ich', .* Choose from: 'rash, itch', 'fever'"),
        (["rash", "itch"], "names 'rash', "),
    ],
)
def test_labels_that_are_ambiguous_or_unknown_are_refused(tmp_path, given, words):
    with pytest.raises(InputError, match=words):
        api.prepare_data(**odd_table(tmp_path), label_columns=given, quiet=True)


def test_the_command_takes_odd_names_and_knows_them_for_those_of_a_list(tmp_path):
    flags, tasks = odd_table(tmp_path), ['"acute" pain', "rash, itch"]
    arguments = ["data", "prepare", *(f"--{name}={value}" for name, value in flags.items())]
    algoeff(*arguments, f"--label_columns={','.join(tasks)}")
    assert sources.open_data("ogbg_custom", tmp_path).info["tasks"] == tasks
    # Release 0.1 recorded every value as a list.
    api.prepare_data(**flags, label_columns=["b", "fever"], overwrite=True, quiet=True)
    assert "already prepared" in algoeff(*arguments, "--label_columns=b,fever").output


def test_other_flags_do_not_pass_for_data_already_prepared(tmp_path):
    convert(tmp_path, text())
    with pytest.raises(InputError, match="Add --overwrite"):
        sources.prepare("ogbg_custom", tmp_path / "table.csv", tmp_path, label_columns=["toxic"])


def test_the_command_says_what_it_used_and_skipped(tmp_path):
    table = with_column("id\x1b[31m", str)
    for smiles in ("", "C1CC", "CC O", "CC\u00e9", "C(C)(C)(C)(C)C", "C" * 1001, "C" * 5001):
        table = with_line(5, f"{smiles},1,1,99", table)
    (tmp_path / "t.csv").write_text(table, encoding="utf-8")
    flags = "--workload=ogbg_custom", f"--source={tmp_path}/t.csv", f"--data_dir={tmp_path}"
    done = algoeff("data", "prepare", *flags, "--label_columns=toxic,soluble", "--split=random")
    for line in [
        "SMILES column: 'smiles'",
        "Label columns (2): 'toxic', 'soluble'",
        r"Columns not used: 'id\x1b[31m' (not in --label_columns)",
        "Skipped 7 of 47 rows",
        "line 5: longer than the limit of 5,000 characters",
        "line 6: more than the limit of 1,000 atoms",
        "line 7: RDKit rejects a valence",
        "line 9: not a SMILES: 'CC O'",
        "line 11: no SMILES",
        "32 train, 4 validation, 4 test",
    ]:
        assert line in done.output
    data = sources.open_data("ogbg_custom", tmp_path)
    assert labels_by_size(data) == EXPECTED
    assert data.info["skipped_lines"] == list(range(5, 12))
    assert data.info["split"] == "random"


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.text('ab1 ,;|\t"\n\u00e9', max_size=6), min_size=1, max_size=4),
    st.sampled_from(tables.DELIMITERS),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.integers(0, 3),
)
def test_free_text_never_disturbs_the_labels(tmp_path_factory, notes, delimiter, encoding, place):
    # The small molecules are much quicker to featurise.
    rows = [[*r[:place], f"x{notes[i % len(notes)]}", *r[place:]] for i, r in enumerate(ROWS[:20])]
    table = text(rows, [*HEADER[:place], "notes", *HEADER[place:]], delimiter=delimiter)
    data = convert(tmp_path_factory.mktemp("table"), table.encode(encoding))
    assert labels_by_size(data) == EXPECTED[:20]


@pytest.mark.parametrize(
    ("name", "tasks", "molecules", "skipped", "positives"),
    [
        ("tox21.csv.gz", 12, 8006, 8, 5953),
        pytest.param("HIV.csv", 1, 41_906, 7, 1487, marks=pytest.mark.slow),
    ],
)
def test_real_tables_need_no_flags(tmp_path, name, tasks, molecules, skipped, positives):
    data = sources.prepare("ogbg_custom", external(f"data/molecules/{name}"), tmp_path)
    assert len(data.info["tasks"]) == tasks
    assert sum(data.info["examples"].values()) == molecules
    assert data.info["skipped_rows"] == skipped
    assert sum((data.array(f"{split}/labels") == 1).sum() for split in SPLITS) == positives
