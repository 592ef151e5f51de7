"""The sample's checkpoints hold this file's hash: do not change it."""

import torch

from algorithmic_efficiency import spec


def get_batch_size(workload_name):
    return 64


def data_selection(workload, input_queue, *_):
    return next(input_queue)


def init_optimizer_state(workload, model_params, *_):
    optimizer = torch.optim.Adam(model_params.parameters(), 1e-3)
    return {"optimizer": optimizer, "schedule": torch.optim.lr_scheduler.StepLR(optimizer, 3)}


def update_params(workload, current_param_container, batch, optimizer_state, rng, **_):
    model = current_param_container
    model.zero_grad()
    logits, _ = workload.model_fn(model, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
    workload.loss_fn(batch["targets"], logits)["summed"].backward()
    optimizer_state["optimizer"].step()
    optimizer_state["schedule"].step()
    return optimizer_state, model, None
