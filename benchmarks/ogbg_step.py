"""Full-size ogbg on one core: its gradient against the plain form's, and a whole run's memory.

    python -m benchmarks.ogbg_step

The plain form concatenates, and has the framework's own layers. Both are timed with dropout, and
compared without it.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data import locate, writer
from algorithmic_efficiency.io import terminal
from benchmarks import timing
from benchmarks.generated import BATCH_SIZE, EVAL_GRAPHS, GRAPHS, TASKS, generated_molecules
from benchmarks.workload_speed import product_operations
from tests.harness import FRAMEWORKS, key, make_workload, run_arguments

ROUNDS, DROPOUT = 5, 0.1
ARRAYS = ("node_feat", "edge_feat", "edge_index", "node_offsets", "edge_offsets", "labels")


def concatenating(ops: Any, graphs: Any, nodes: Any, edges: Any, state: Any, mlp: Any) -> Any:
    """Message passing as it is usually written. `mlp` takes its number and the parts to join."""
    of_node, of_edge = ops.owners(graphs.n_node, len(nodes)), ops.owners(graphs.n_edge, len(edges))
    ends = graphs.senders, graphs.receivers
    for first in range(0, 3 * ROUNDS, 3):
        edges = mlp(first, edges, *(ops.take(nodes, end) for end in ends), ops.take(state, of_edge))
        sums = (ops.segment_sum(edges, end, len(nodes)) for end in ends)
        nodes = mlp(first + 1, nodes, *sums, ops.take(state, of_node))
        totals = (
            ops.segment_sum(*part, len(state)) for part in ((nodes, of_node), (edges, of_edge))
        )
        state = mlp(first + 2, *totals, state)
    return state


Step = Callable[[], float]


def pytorch_step(workload: Any, batch: Any, plain: bool) -> tuple[Step, float, float]:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from algorithmic_efficiency.workloads.ogbg.pytorch_model import _Ops

    model, graphs = workload.init_model_fn(key(workload))[0], batch["inputs"]
    mlps = [mlp for round_ in model.graph_network for mlp in round_.children()]

    def forward(rate: float) -> Any:
        def mlp(number: int, *parts: Any) -> Any:
            values = mlps[number].norm_0(mlps[number].dense_0(torch.cat(parts, dim=1)))
            return torch.nn.functional.dropout(values.relu(), rate)

        if not plain:
            return model(graphs, rate)
        embedded = model.node_embedder(graphs.nodes), model.edge_embedder(graphs.edges)
        state = torch.zeros(len(graphs.n_node), TASKS)
        return model.decoder(concatenating(_Ops(), graphs, *embedded, state, mlp))

    def step(rate: float = DROPOUT) -> float:
        loss = workload.loss_fn(batch["targets"], forward(rate), batch["weights"])["summed"]
        loss.backward()
        return loss.item()

    with FlopCounterMode(display=False) as counter:
        # Its global hooks would make the model build the concatenations.
        counter.mod_tracker.__exit__()
        loss = step(0.0)
    return step, counter.get_total_flops(), loss


def jax_step(workload: Any, batch: Any, plain: bool) -> tuple[Step, float, float]:
    import flax.linen as nn
    import jax
    import jax.numpy as jnp

    from algorithmic_efficiency.workloads.ogbg.jax_model import _Ops

    def forward(params: Any, graphs: Any, rng: Any, rate: float) -> Any:
        def dense(name: str, inputs: Any) -> Any:
            return inputs @ params[name]["kernel"] + params[name]["bias"]

        def mlp(number: int, *parts: Any) -> Any:
            values = dense(f"Dense_{number}", jnp.concatenate(parts, axis=1))
            values = nn.LayerNorm().apply({"params": params[f"LayerNorm_{number}"]}, values)
            dropout = nn.Dropout(rate, deterministic=False)
            return dropout.apply({}, nn.relu(values), rng=jax.random.fold_in(rng, number))

        if not plain:
            model = workload.build_model()
            return model.apply({"params": params}, graphs, rate, rngs={"dropout": rng})
        embedded = dense("node_embedding", graphs.nodes), dense("edge_embedding", graphs.edges)
        state = jnp.zeros((len(graphs.n_node), TASKS))
        return dense(f"Dense_{3 * ROUNDS}", concatenating(_Ops(), graphs, *embedded, state, mlp))

    def loss(params: Any, batch: Any, rng: Any, rate: float = DROPOUT) -> Any:
        logits = forward(params, batch["inputs"], rng, rate)
        return workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"]

    arguments = workload.init_model_fn(key(workload))[0], batch, key(workload)
    traced = jax.jit(jax.value_and_grad(loss)).trace(*arguments)
    compiled = traced.lower().compile()

    def step() -> float:
        return float(jax.block_until_ready(compiled(*arguments))[0])

    without_dropout = jax.jit(loss, static_argnums=3)(*arguments, 0.0)
    return step, product_operations(traced.jaxpr.jaxpr), float(without_dropout)


def measure(framework: str, *forms: str) -> None:
    """Forms take turns, so that they meet the same disturbances. One alone shows its memory."""
    workload = make_workload("ogbg", framework, generated_molecules(BATCH_SIZE))
    pipeline = workload.pipeline
    count = pipeline.fit("train", np.arange(BATCH_SIZE), BATCH_SIZE)
    batch = workload.place(pipeline.assemble("train", np.arange(count), BATCH_SIZE))
    make = globals()[f"{framework}_step"]
    steps, flops, losses = zip(*(make(workload, batch, f == "plain") for f in forms), strict=True)
    turns = [[timing.cpu_seconds(step, 1) for step in steps] for _ in range(2 * len(forms) - 1)]
    print(json.dumps([np.median(turns, axis=0).tolist(), [n / 1e9 for n in flops], losses]))


def peak_of_a_run(folder: Path, framework: str) -> float:
    """Steps, an evaluation of the validation split and a checkpoint, on data of the real size."""
    prepared = locate.destination("ogbg", folder)
    if not prepared.exists():
        with writer.exclusive(prepared), writer.writing(prepared, "ogbg", {}) as output:
            for split, count in (
                ("train", GRAPHS),
                ("validation", EVAL_GRAPHS),
                ("test", EVAL_GRAPHS),
            ):
                data = generated_molecules(count)
                for name in ARRAYS:
                    output.append(f"{split}/{name}", data.array(f"{split}/{name}"))
    # A long run would have read all its data, which then counts as the process's memory.
    touch_all = """
    from algorithmic_efficiency.data.store import Prepared
    opened = Prepared.__init__
    def open_and_read(self, folder):
        opened(self, folder)
        [self.array(name).max() for name in self.names]
    Prepared.__init__ = open_and_read
    """
    settings = {"workload": "ogbg", "framework": framework, "data_dir": folder, "before": touch_all}
    flags = ("--max_global_steps=4", "--eval_splits=validation")
    return timing.python(*run_arguments(folder, *flags, **settings)).peak_mb


def main() -> None:
    rows = []
    for framework in FRAMEWORKS:
        *runs, both = (
            timing.python("-m", __spec__.name, framework, *forms)
            for forms in (["plain"], ["ours"], ["plain", "ours"])
        )
        seconds, gigaflops, losses = json.loads(both.output.splitlines()[-1])
        np.testing.assert_allclose(*losses, rtol=1e-4)
        for name, (plain, ours) in (
            ("CPU seconds", seconds),
            ("GFLOP", gigaflops),
            ("peak MB", [run.peak_mb for run in runs]),
        ):
            rows.append((framework, name, f"{plain:.1f}", f"{ours:.1f}", f"{plain / ours:.2f}"))
    print(
        terminal.table(("gradient in", "measure", "plain form", "ours", "ratio"), rows), flush=True
    )
    with tempfile.TemporaryDirectory() as folder:
        for framework in FRAMEWORKS:
            print(f"Peak of a run in {framework}: {peak_of_a_run(Path(folder), framework):,.0f} MB")


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
