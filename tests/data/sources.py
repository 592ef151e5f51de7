"""Small datasets in other people's formats, written without the code under test."""

import gzip
import hashlib
import io
import json
import struct
import zipfile

import numpy as np

from algorithmic_efficiency.data import locate
from algorithmic_efficiency.data.prepare import dataset as preparation
from algorithmic_efficiency.loading import registry

OGB_SPLITS = {"train": "train", "validation": "valid", "test": "test"}


def prepare(workload, source, data_dir, overwrite=False, **options):
    spec = registry.workload(workload)
    return preparation.prepare(
        spec,
        registry.workload_module(spec, "prepare"),
        data_dir,
        source=source and str(source),
        options=options,
        overwrite=overwrite,
    )


def open_data(workload, data_dir):
    spec = registry.workload(workload)
    return locate.open_data(spec, registry.workload_module(spec, "prepare"), data_dir)


def leftovers(data_dir):
    """What preparation left, but for its empty lock files."""
    return sorted(p.name for p in (data_dir / "algoeff").glob("*") if p.suffix != ".lock")


def md5_order(split, keys):
    return sorted(keys, key=lambda key: hashlib.md5(f"{split}{key}".encode()).hexdigest())


def graph(data, split, index):
    """One prepared graph, as lists."""
    nodes = slice(*data.array(f"{split}/node_offsets")[index : index + 2])
    edges = slice(*data.array(f"{split}/edge_offsets")[index : index + 2])
    return {
        "node_feat": data.array(f"{split}/node_feat")[nodes].tolist(),
        "edge_feat": data.array(f"{split}/edge_feat")[edges].tolist(),
        "edge_index": data.array(f"{split}/edge_index")[edges].tolist(),
        "labels": data.array(f"{split}/labels")[index].tolist(),
    }


def graphs(data, split):
    return [graph(data, split, index) for index in range(len(data.array(f"{split}/labels")))]


def random_graphs(seed=0, tasks=128, count=60):
    """Graphs, some without bonds, and each split's members."""
    random = np.random.RandomState(seed)
    result = []
    for _ in range(count):
        atoms, bonds = random.randint(1, 7), random.randint(0, 6)
        result.append(
            {
                "node_feat": random.randint(0, 119, (atoms, 9)).tolist(),
                "edge_feat": random.randint(0, 6, (bonds, 3)).tolist(),
                "edge_index": random.randint(0, atoms, (bonds, 2)).tolist(),
                "labels": random.randint(-1, 2, tasks).tolist(),
            }
        )
    parts = np.split(random.permutation(count), [count // 2, count * 3 // 4])
    return result, {split: part.tolist() for split, part in zip(OGB_SPLITS, parts, strict=True)}


def ogb_tables(seed=0, tasks=128, spelling=("", "0.0", "1.0")):
    """File name -> text, in the layout of OGB's download. `spelling` is of missing, 0 and 1."""
    molecules, members = random_graphs(seed, tasks)
    rows = {
        "raw/num-node-list": [[len(m["node_feat"])] for m in molecules],
        "raw/num-edge-list": [[len(m["edge_feat"])] for m in molecules],
        "raw/node-feat": [row for m in molecules for row in m["node_feat"]],
        "raw/edge-feat": [row for m in molecules for row in m["edge_feat"]],
        "raw/edge": [row for m in molecules for row in m["edge_index"]],
        "raw/graph-label": [[spelling[value + 1] for value in m["labels"]] for m in molecules],
        "mapping/mol": [[*(f"assay {task}" for task in range(tasks)), "smiles", "mol_id"]],
    } | {f"split/scaffold/{OGB_SPLITS[s]}": [[key] for key in members[s]] for s in members}
    return {
        f"{name}.csv.gz": "".join(",".join(map(str, row)) + "\n" for row in table)
        for name, table in rows.items()
    }


def write_folder(folder, tables):
    for name, text in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode(), mtime=0))
    return folder


def zipped(tables, root="pcba/"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in tables.items():
            archive.writestr(root + name, gzip.compress(text.encode(), mtime=0))
    return buffer.getvalue()


def idx(array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(np.uint8).tobytes()


def random_digits():
    random = np.random.RandomState(0)
    return {
        split: (random.randint(0, 256, (count, 28, 28), np.uint8), random.randint(0, 10, count))
        for split, count in (("train", 60), ("test", 15))
    }


def write_idx_folder(folder, digits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        for name, array in zip(("images-idx3", "labels-idx1"), digits[split], strict=True):
            (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array), 1))
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
