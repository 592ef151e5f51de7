"""AdamW with the weights, gradients and optimizer state sharded over the ranks, by `fully_shard`.

torchrun --nproc_per_node=2 submission_runner.py --submission_path=examples/fully_sharded.py \\
    --workload=mnist_mini --framework=pytorch --tuning_ruleset=self \\
    --experiment_dir=runs --experiment_name=fully_sharded
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from algorithmic_efficiency import spec


def get_batch_size(workload_name: str) -> int:
    return 64


def shard(model: torch.nn.Module) -> None:
    """Shards the model as one unit, which suits every workload.

    To gather less at a time, first call `fully_shard` on each block of your model.
    """
    device_type = next(model.parameters()).device.type
    fully_shard(model, mesh=init_device_mesh(device_type, (dist.get_world_size(),)))


def init_optimizer_state(
    workload: Any, model_params: Any, model_state: Any, hyperparameters: Any, rng: Any
) -> spec.OptimizerState:
    # A single process has no wrapper, and nothing to shard over.
    if dist.is_initialized() and dist.get_world_size() > 1:
        shard(model_params.module)
    # After sharding, which replaces the parameters.
    return {"optimizer": torch.optim.AdamW(model_params.parameters(), lr=1e-3, weight_decay=0.1)}


def data_selection(workload: Any, input_queue: Iterator[Any], *_: Any) -> Any:
    return next(input_queue)


def update_params(
    workload: Any,
    current_param_container: Any,
    model_state: Any,
    batch: Any,
    optimizer_state: Any,
    rng: Any,
    **_: Any,
) -> spec.UpdateReturn:
    model, optimizer = current_param_container, optimizer_state["optimizer"]
    optimizer.zero_grad()
    mode = spec.ForwardPassMode.TRAIN
    logits, model_state = workload.model_fn(model, batch, model_state, mode, rng, True)
    loss = workload.loss_fn(batch["targets"], logits, batch["weights"])
    # FSDP averages the ranks' gradients, so each divides by their average count.
    count = loss["n_valid_examples"].detach().float()
    if dist.is_initialized():
        count = count / dist.get_world_size()
        dist.all_reduce(count)
    (loss["summed"] / count).backward()
    optimizer.step()
    return optimizer_state, model, model_state
