"""AdamW on mnist with its two layers on different ranks, by torch.distributed.pipelining.

torchrun --nproc_per_node=2 submission_runner.py --submission_path=examples/pipeline_stages.py \\
    --workload=mnist_mini --framework=pytorch --tuning_ruleset=self \\
    --experiment_dir=runs --experiment_name=pipeline
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from algorithmic_efficiency import spec

STAGES = 2
MICROBATCHES = 2


def get_pipeline_stages(workload_name: str) -> int:
    if workload_name != "mnist":
        raise ValueError(f"Cannot divide {workload_name}.")
    return STAGES


def get_batch_size(workload_name: str) -> int:
    return 64


def _stages(model: Any) -> list[torch.nn.Module]:
    # These share their layers with the model.
    return [torch.nn.Sequential(torch.nn.Flatten(), *model.net[:2]), model.net[2]]


def init_optimizer_state(
    workload: Any, model_params: Any, model_state: Any, hyperparameters: Any, rng: Any
) -> spec.OptimizerState:
    pipeline = workload.device_mesh["pipeline"]
    index = pipeline.get_local_rank()
    module = _stages(model_params)[index]
    device = next(module.parameters()).device
    stage = PipelineStage(module, index, STAGES, device, group=pipeline.get_group())

    def mean_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = workload.loss_fn(labels, logits)
        return loss["summed"] / loss["n_valid_examples"]

    return {
        "optimizer": torch.optim.AdamW(module.parameters(), lr=1e-3, weight_decay=0.1),
        "schedule": ScheduleGPipe(stage, MICROBATCHES, loss_fn=mean_loss),
    }


def data_selection(workload: Any, input_queue: Iterator[Any], *_: Any) -> Any:
    # All the stages of one pipeline draw the same batch.
    return next(input_queue)


def update_params(
    workload: Any,
    current_param_container: Any,
    model_state: Any,
    batch: Any,
    optimizer_state: Any,
    global_step: int,
    **_: Any,
) -> spec.UpdateReturn:
    optimizer, schedule = optimizer_state["optimizer"], optimizer_state["schedule"]
    optimizer.zero_grad()
    losses: list[torch.Tensor] = []
    if workload.device_mesh["pipeline"].get_local_rank() == 0:
        schedule.step(batch["inputs"])
    else:
        schedule.step(target=batch["targets"], losses=losses)

    data = workload.device_mesh["data"]
    for parameter in optimizer.param_groups[0]["params"]:
        dist.all_reduce(parameter.grad, group=data.get_group())
        parameter.grad /= data.size()
    optimizer.step()

    # Only the last stage has the loss, and its first rank has the logger.
    if losses and workload.metrics_logger is not None and global_step % 10 == 0:
        loss = torch.stack(losses).mean()
        workload.metrics_logger.append_scalar_metrics({"loss": loss}, global_step)
    return optimizer_state, current_param_container, model_state


def prepare_for_eval(
    workload: Any, current_param_container: Any, model_state: Any, optimizer_state: Any, **_: Any
) -> spec.UpdateReturn:
    """Every rank evaluates the whole model, so each stage sends its weights to the others."""
    group = workload.device_mesh["pipeline"].get_group()
    for index, module in enumerate(_stages(current_param_container)):
        for parameter in module.parameters():
            dist.broadcast(parameter.detach(), group=group, group_src=index)
    return optimizer_state, current_param_container, model_state
