"""OGB's own files, and its features and split against what it published."""

import csv
import gzip
import json

import numpy as np
import pytest

from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.ogbg import molecules
from tests.data import sources
from tests.support import external


@pytest.mark.parametrize(
    ("tasks", "spelling"),
    [
        (128, ("", "0.0", "1.0")),
        (3, ("", "0", "1")),
        (3, ("nan", "0", "1")),
        (1, ("", "0", "1")),
        (1, ('""', "0.0", "1.0")),
    ],
)
def test_every_graph_arrives_whole_in_md5_order(tmp_path, monkeypatch, tasks, spelling):
    # Small blocks put the cuts between them at every kind of place.
    monkeypatch.setattr("algorithmic_efficiency.data.prepare.archives.BLOCK_BYTES", 37)
    folder = sources.write_folder(tmp_path / "ogb", sources.ogb_tables(0, tasks, spelling))
    data = sources.prepare("ogbg", folder, tmp_path)
    graphs, members = sources.random_graphs(0, tasks)
    for split in SPLITS:
        expected = [graphs[key] for key in sources.md5_order(split, members[split])]
        assert sources.graphs(data, split) == expected
    assert data.info["tasks"] == [f"assay {task}" for task in range(tasks)]
    assert {name: data.array(name).dtype.name for name in data.names if "train" in name} == {
        "train/node_feat": "uint8",
        "train/edge_feat": "uint8",
        "train/edge_index": "int32",
        "train/node_offsets": "int64",
        "train/edge_offsets": "int64",
        "train/labels": "int8",
    }


@pytest.mark.parametrize("root", ["pcba/", "", "a/b/", "../../escaped/", "{tmp}/escaped/"])
def test_a_zip_gives_what_its_folder_gives_and_is_never_unpacked(tmp_path, root):
    tables = sources.ogb_tables()
    expected = sources.prepare("ogbg", sources.write_folder(tmp_path / "f", tables), tmp_path / "a")
    (tmp_path / "x.zip").write_bytes(sources.zipped(tables, root.format(tmp=tmp_path)))
    data = sources.prepare("ogbg", tmp_path / "x.zip", tmp_path / "b" / "c")
    assert data.content_hash == expected.content_hash
    assert not list(tmp_path.rglob("escaped"))


def first_row(row):
    return lambda text: row + text[text.index("\n") :]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("raw/edge", None, "lacks raw/edge.csv.gz"),
        ("raw/node-feat", lambda text: text.partition("\n")[2], "node-feat.csv.gz is cut short"),
        ("raw/graph-label", lambda text: "", "graph-label.csv.gz is cut short"),
        ("raw/edge-feat", lambda text: text + "0,0,0\n", "edge-feat.csv.gz has more than"),
        ("raw/edge-feat", first_row("0,0"), "edge-feat.csv.gz is damaged"),
        ("raw/edge-feat", first_row("0,x,0"), "'x'"),
        ("raw/edge-feat", first_row("0,256,0"), "'256'"),
        ("raw/edge-feat", first_row(""), "3 columns in every row"),
        ("raw/edge", first_row("0,99"), "an atom that its molecule lacks"),
        ("raw/edge", first_row("0,-1"), "not a whole number from 0"),
        ("raw/graph-label", first_row("0.5,1"), "a label is not 0, 1 or empty"),
        ("raw/graph-label", lambda text: text.replace("1.0", "0.0"), "has a positive label"),
        ("raw/graph-label", lambda text: text.replace("0.0", "1.0"), "any model would score"),
        ("split/scaffold/test", first_row("60"), "outside 0 to 59"),
        ("split/scaffold/test", lambda text: text + text, "a molecule twice"),
        ("split/scaffold/valid", lambda text: "", "validation split has no molecules"),
        ("raw/num-node-list", first_row("2000000000"), "limit of 200,000,000 atoms"),
        ("raw/num-node-list", lambda text: "1\n" * 5_000_001, "more than the 5,000,000 rows"),
        ("raw/edge", lambda text: "1" * (2 << 20), "longer than the limit"),
    ],
)
def test_a_bad_table_is_named_and_leaves_nothing(tmp_path, name, change, message):
    tables = sources.ogb_tables(tasks=2)
    text = tables.pop(f"{name}.csv.gz")
    if change:
        tables[f"{name}.csv.gz"] = change(text)
    with pytest.raises(InputError, match=message):
        sources.prepare("ogbg", sources.write_folder(tmp_path / "ogb", tables), tmp_path)
    assert sources.leftovers(tmp_path) == []


def test_a_damaged_zip_is_refused_or_gives_the_same_data(tmp_path):
    content = sources.zipped(sources.ogb_tables(tasks=2))
    path = tmp_path / "pcba.zip"
    path.write_bytes(content)
    expected = sources.prepare("ogbg", path, tmp_path).content_hash
    refused = 0
    for position in range(1, len(content), 41):
        flipped = bytearray(content)
        flipped[position] ^= 0x55
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            try:
                assert sources.prepare("ogbg", path, tmp_path, True).content_hash == expected
            except InputError:
                refused += 1
    assert refused > len(content) // 41
    assert sources.open_data("ogbg", tmp_path).content_hash == expected


@pytest.mark.slow
def test_data_of_the_full_size_is_official(tmp_path):
    count = 437_929
    members = np.split(np.arange(count), [350_343, 350_343 + 43_793])
    tables = {
        "raw/num-node-list": "1\n" * count,
        "raw/num-edge-list": "0\n" * count,
        "raw/node-feat": "5,0,4,5,4,0,2,0,0\n" * count,
        "raw/edge-feat": "",
        "raw/edge": "",
        "raw/graph-label": "".join(f"{key % 2}{',' * 127}\n" for key in range(count)),
    } | {
        f"split/scaffold/{name}": "\n".join(map(str, keys))
        for name, keys in zip(sources.OGB_SPLITS.values(), members, strict=True)
    }
    sources.write_folder(tmp_path, {f"{name}.csv.gz": text for name, text in tables.items()})
    assert sources.open_data("ogbg", tmp_path).unofficial_reason is None


def test_features_are_those_of_ogb():
    reference = json.loads(external("data/molecules/ogb_features_expected.json").read_text())
    assert reference["molecules"]
    for expected in reference["molecules"]:
        featuriser = molecules.Featuriser()
        featuriser.add(molecules.parse(expected["smiles"]))
        graph = featuriser.graphs(np.zeros((1, 1), np.int8))
        assert graph.node_feat.tolist() == expected["node_feat"], expected["smiles"]
        # OGB lists each bond in both directions.
        assert graph.edge_feat.tolist() == expected["edge_feat"][::2]
        assert graph.edge_index.T.tolist() == [row[::2] for row in expected["edge_index"]]


@pytest.mark.parametrize("name", ["ogbg_molbace", "ogbg_molbbbp"])
def test_the_smiles_of_an_ogb_dataset_give_its_published_graphs(tmp_path, name):
    folder = external(f"data/molecules/{name}")
    published = sources.prepare("ogbg_custom", folder, tmp_path / "a")
    ours = sources.prepare("ogbg_custom", folder / "mapping/mol.csv.gz", tmp_path / "b")
    assert ours.info["tasks"] == published.info["tasks"]
    for split in SPLITS:
        with gzip.open(folder / f"split/scaffold/{sources.OGB_SPLITS[split]}.csv.gz", "rt") as file:
            keys = [int(row[0]) for row in csv.reader(file)]
        in_md5_order = zip(
            sources.md5_order(split, keys), sources.graphs(published, split), strict=True
        )
        assert sources.graphs(ours, split) == [graph for _, graph in sorted(in_md5_order)]
