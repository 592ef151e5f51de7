"""ogbg's batches and its mAP, each against its plain form, in CPU time.

python -m benchmarks.ogbg_speed
"""

import itertools
from collections.abc import Iterator
from typing import Any

import jraph
import numpy as np
from sklearn.metrics import average_precision_score

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.io import terminal
from benchmarks.generated import BATCH_SIZE, EVAL_GRAPHS, GRAPHS, TASKS, generated_molecules
from benchmarks.timing import cpu_seconds
from tests.harness import make_pipeline

BATCHES = 100


def one_by_one(data: Any, order: np.ndarray) -> Iterator[jraph.GraphsTuple]:
    arrays = ("node_offsets", "edge_offsets", "node_feat", "edge_feat", "edge_index", "labels")
    atoms, bonds, nodes, edges, ends, labels = (data.array(f"train/{name}") for name in arrays)
    for i in order:
        own = slice(bonds[i], bonds[i + 1])
        yield jraph.GraphsTuple(
            nodes=nodes[atoms[i] : atoms[i + 1]].astype(np.float32),
            edges=np.tile(edges[own].astype(np.float32), (2, 1)),
            senders=ends[own].T.ravel(),
            receivers=ends[own].T[::-1].ravel(),
            globals=labels[i : i + 1].astype(np.float32),
            n_node=atoms[i + 1 : i + 2] - atoms[i],
            n_edge=2 * (bonds[i + 1 : i + 2] - bonds[i]),
        )


def graphs_a_second(count: int) -> tuple[float, float]:
    data = generated_molecules(count)
    room = 26 * BATCH_SIZE + 1, 56 * BATCH_SIZE, BATCH_SIZE + 1
    order = np.random.RandomState(0).permutation(count)
    plain = jraph.dynamically_batch(one_by_one(data, order), *room)
    ours = InputQueue(
        make_pipeline("ogbg", data), seed=0, batch_size=BATCH_SIZE, sharding=Sharding(), place=dict
    )
    plain_s, ours_s = (
        cpu_seconds(lambda batches=batches: sum(1 for _ in itertools.islice(batches, BATCHES)))
        for batches in (plain, ours)
    )
    # A batch closes when its nodes or edges are used up, a little short of 512 graphs.
    graphs = ours.position / ours.batches_drawn * BATCHES
    return graphs / plain_s, graphs / ours_s


def main() -> None:
    rows = []
    for count in (GRAPHS, 10 * GRAPHS):
        plain, ours = graphs_a_second(count)
        rates = f"{plain:,.0f} graphs/s", f"{ours:,.0f} graphs/s"
        rows.append((f"batches from {count:,} graphs", *rates, f"{ours / plain:.1f}"))

    random = np.random.RandomState(0)
    scores = random.rand(EVAL_GRAPHS, TASKS).astype(np.float32)
    labels, known = (random.rand(EVAL_GRAPHS, TASKS) < share for share in (0.014, 0.61))
    tasks = list(zip(labels.T, scores.T, known.T, strict=True))
    plain = cpu_seconds(lambda: [average_precision_score(y[k], s[k]) for y, s, k in tasks])
    ours = cpu_seconds(lambda: metrics.mean_average_precision(scores, labels, known))
    rows.append(("mAP, 43,793 x 128", f"{plain:.3f} s", f"{ours:.3f} s", f"{plain / ours:.1f}"))
    print(terminal.table(("work", "plain form", "ours", "ratio"), rows))


if __name__ == "__main__":
    main()
