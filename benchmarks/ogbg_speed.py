"""The fast forms of ogbg, each against its plain form, in CPU time on one thread.

python -m benchmarks.ogbg_speed
"""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jraph
import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch.utils.flop_counter import FlopCounterMode

from algorithmic_efficiency import metrics, terminal
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from tests.harness import key, make_workload, molecules

GRAPHS, EVAL_GRAPHS, TASKS, BATCH_SIZE = 350_343, 43_793, 128, 512


def cpu_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def generated_molecules(random: np.random.RandomState) -> Any:
    """As many as molpcba trains on, with about its sizes."""
    atoms = 1 + random.poisson(25, GRAPHS)
    bonds = atoms + 2
    ends = random.randint(atoms.repeat(bonds)[:, None], size=(bonds.sum(), 2), dtype=np.int32)
    features = (
        random.randint(9, size=shape, dtype=np.uint8)
        for shape in ((atoms.sum(), 9), (bonds.sum(), 3))
    )
    labels = random.randint(-1, 2, (GRAPHS, TASKS), dtype=np.int8)
    return molecules(*features, ends, atoms, bonds, labels)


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


def concatenating(model: Any, graphs: Any) -> torch.Tensor:
    """The network as it is usually written, on the same parameters."""

    def add_up(rows: torch.Tensor, owners: torch.Tensor, count: int) -> torch.Tensor:
        return rows.new_zeros(count, rows.shape[1]).index_add(0, owners, rows)

    def apply(mlp: Any, *parts: torch.Tensor) -> torch.Tensor:
        return mlp(mlp.dense_0(torch.cat(parts, dim=1)), 0.0)

    nodes, edges = model.node_embedder(graphs.nodes), model.edge_embedder(graphs.edges)
    state = nodes.new_zeros(len(graphs.n_node), TASKS)
    of_node, of_edge = map(torch.repeat_interleave, (graphs.n_node, graphs.n_edge))
    ends = graphs.senders, graphs.receivers
    for mlps in model.graph_network:
        edges = apply(mlps.update_edge_fn, edges, *(nodes[end] for end in ends), state[of_edge])
        sums = (add_up(edges, end, len(nodes)) for end in ends)
        nodes = apply(mlps.update_node_fn, nodes, *sums, state[of_node])
        totals = add_up(nodes, of_node, len(state)), add_up(edges, of_edge, len(state))
        state = apply(mlps.update_global_fn, *totals, state)
    return model.decoder(state)


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.RandomState(0)
    data = generated_molecules(random)
    workload = make_workload("ogbg", "pytorch", data)
    queue = InputQueue(
        workload.pipeline, seed=0, batch_size=BATCH_SIZE, sharding=Sharding(), place=workload.place
    )
    room = 26 * BATCH_SIZE + 1, 56 * BATCH_SIZE, BATCH_SIZE + 1
    plain_queue = jraph.dynamically_batch(one_by_one(data, random.permutation(GRAPHS)), *room)
    timings = {
        "50 batches of 512": [
            cpu_seconds(lambda batches=batches: sum(1 for _ in itertools.islice(batches, 50)))
            for batches in (plain_queue, queue)
        ]
    }

    scores = random.rand(EVAL_GRAPHS, TASKS).astype(np.float32)
    labels, known = (random.rand(EVAL_GRAPHS, TASKS) < share for share in (0.014, 0.61))
    tasks = list(zip(labels.T, scores.T, known.T, strict=True))
    timings["mAP, 43,793 x 128"] = [
        cpu_seconds(lambda: [average_precision_score(y[k], s[k]) for y, s, k in tasks]),
        cpu_seconds(lambda: metrics.mean_average_precision(scores, labels, known)),
    ]

    model, _ = workload.init_model_fn(key(workload))
    graphs = next(queue)["inputs"]
    forms = (lambda: concatenating(model, graphs), lambda: model(graphs))
    with torch.no_grad():
        torch.testing.assert_close(*(form()[:400] for form in forms), rtol=1e-3, atol=1e-3)
    gigaflops = []
    for form in forms:
        with FlopCounterMode(display=False) as counter:
            form().sum().backward()
        gigaflops.append(counter.get_total_flops() / 1e9)
    timings["forward and backward, PyTorch"] = [
        cpu_seconds(lambda form=form: form().sum().backward(), repeats=2) for form in forms
    ]

    rows = [(name, f"{a:.3f} s", f"{b:.3f} s", f"{a / b:.1f}") for name, (a, b) in timings.items()]
    plain, ours = gigaflops
    rows.append(
        ("its matrix products", f"{plain:.0f} GFLOP", f"{ours:.0f} GFLOP", f"{plain / ours:.1f}")
    )
    print(terminal.table(("work", "plain form", "ours", "ratio"), rows))


if __name__ == "__main__":
    main()
