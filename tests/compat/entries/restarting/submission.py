"""PyTorch with every oddity: it steps through the queue itself, and restarts after evaluations."""

import os
import sys

import history
import torch
import torch.distributed.nn as dist_nn
from algoperf.pytorch_utils import pytorch_setup
from phases import PHASES
from team_7.external_tuning.restarting.state.history import History

from algorithmic_efficiency import param_utils, random_utils, spec

USE_DDP, RANK, DEVICE, GPUS = pytorch_setup()
WORLD_SIZE = int(os.environ["WORLD_SIZE"]) if "RANK" in os.environ else 1
INNER_STEPS = 3

assert History is history.History
assert (USE_DDP, RANK, DEVICE.type, GPUS) == (WORLD_SIZE > 1, int(os.getenv("RANK", 0)), "cpu", 0)


def get_batch_size(workload_name):
    raise ValueError(workload_name)


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    assert hyperparameters is None
    assert param_utils.pytorch_param_types(workload.param_shapes) == workload.model_params_types
    assert random_utils.split(rng).shape == (2, 2) and "jax" not in sys.modules
    return {
        "optimizer": torch.optim.SGD(model_params.parameters(), lr=PHASES[0]["rate"]),
        "view": next(model_params.parameters()).detach().view(-1),
        "phase": PHASES[0],
        "restarts": 0,
        "has_restarted": False,
    }


def restart(state, model):
    """Makes objects that were not there at the start."""
    state["restarts"] += 1
    state["phase"] = phase = PHASES[state["restarts"] % 2]
    betas = phase["momentum"], 0.99
    state["optimizer"] = torch.optim.AdamW(model.parameters(), phase["rate"] / 9, betas, eps=1e-3)
    state["schedule"] = torch.optim.lr_scheduler.StepLR(state["optimizer"], 2, gamma=0.9)
    state.setdefault("history", History(torch.float64))
    state["has_restarted"] = True


def update_params(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    batch,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
):
    state, model = optimizer_state, current_param_container
    if global_step == 11:
        raise spec.TrainingCompleteError
    if len(eval_results) - 1 > state["restarts"] and global_step % 3 == 0:
        restart(state, model)
        value = eval_results[-1][1]["validation/" + workload.target_metric_name]
        state["history"].marks["restarts"].append(history.Mark(global_step, value))

    for _ in range(INNER_STEPS):
        data = next(batch)
        arguments = {
            "params": model,
            "augmented_and_preprocessed_input_batch": data,
            "model_state": None,
            "mode": spec.ForwardPassMode.TRAIN,
            "rng": rng,
        }
        with torch.no_grad():
            assert not workload.model_fn(**arguments, update_batch_norm=False)[0].requires_grad
        state["optimizer"].zero_grad()
        losses = workload.loss_fn(
            label_batch=data["targets"],
            logits_batch=workload.model_fn(**arguments, update_batch_norm=True)[0],
            mask_batch=data.get("weights"),
            label_smoothing=0.1,
        )
        summed, count = losses["summed"], losses["n_valid_examples"]
        if USE_DDP:
            summed, count = dist_nn.all_reduce(summed), dist_nn.all_reduce(count)
        (summed / count).backward()
        norm = torch.cat([p.grad.view(-1) for p in model.parameters()]).norm()
        state["optimizer"].step()
        if state["has_restarted"]:
            state["schedule"].step()

    row = {"loss": (summed / count).item(), "grad_norm": norm.item()}
    row["view"] = state["view"].abs().sum().item()
    if state["has_restarted"]:
        values = [mark.value for mark in state["history"].marks["restarts"]]
        row["marks"] = torch.tensor(values, dtype=state["history"].dtype).sum().item()
    if workload.metrics_logger is not None:
        workload.metrics_logger.append_scalar_metrics(row, global_step)
    return state, model, None


def prepare_for_eval(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
):
    *_, last = current_param_container.parameters()
    last.data = last.data * 0.5
    return optimizer_state, current_param_container, model_state


def data_selection(
    workload,
    input_queue,
    optimizer_state,
    current_param_container,
    model_state,
    hyperparameters,
    global_step,
    rng,
):
    return input_queue
