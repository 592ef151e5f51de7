"""A submission that saves its first batch's loss, gradient and model state, and then ends.

It computes them twice: as an official submission does, and with the bundled algorithms' step.
"""

import os
import sys

import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared.settings import Settings

TRAIN = spec.ForwardPassMode.TRAIN
SMOOTHING = 0.1


def get_batch_size(workload_name):
    return 16


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    # Ranks and micro-batches draw other dropout masks, and other masks for SpecAugment.
    quiet = workload._dropout_rate(spec.ForwardPassMode.EVAL, None)
    workload._dropout_rate = lambda mode, given: quiet
    return {}


def data_selection(
    workload, input_queue, optimizer_state, current_param_container, model_state,
    hyperparameters, global_step, rng,
):  # fmt: skip
    return next(input_queue)


def update_params(
    workload, current_param_container, current_params_types, model_state, hyperparameters,
    batch, loss_type, optimizer_state, eval_results, global_step, rng,
):  # fmt: skip
    measure = in_pytorch if model_state is None and is_module(current_param_container) else in_jax
    found = measure(workload, current_param_container, model_state, batch, rng)
    if workload.backend.topology.rank == 0:
        np.savez(os.environ["PROBE_FILE"], **found)
    raise spec.TrainingCompleteError


def is_module(params):
    return hasattr(params, "named_parameters")


def losses_of(workload, params, model_state, batch, rng):
    logits, state = workload.model_fn(params, batch, model_state, TRAIN, rng, True)
    losses = workload.loss_fn(batch["targets"], logits, batch.get("weights"), SMOOTHING)
    return losses["summed"], losses["n_valid_examples"], state


def in_pytorch(workload, model, model_state, batch, rng):
    import torch

    from algorithmic_efficiency.submissions._shared import pytorch_training

    def flat(tensors):
        return torch.cat([torch.zeros(1), *(t.detach().flatten().float() for t in tensors)]).numpy()

    def outcome(way, loss):
        found = {
            f"{way}/loss": loss.detach().numpy(),
            f"{way}/gradient": flat(p.grad for p in model.parameters()),
            f"{way}/state": flat(model.buffers()),
        }
        model.zero_grad()
        return found

    summed, count, _ = losses_of(workload, model, None, batch, rng)
    totals = torch.stack([summed.detach(), count])
    if (ranks := pytorch_training.world_size()) > 1:
        torch.distributed.all_reduce(totals)
    (summed * ranks / totals[1]).backward()
    found = outcome("official", totals[0] / totals[1])
    settings = Settings(label_smoothing=SMOOTHING)
    loss, _ = pytorch_training.backward(workload, settings, model, None, batch, 0, rng)
    return found | outcome("bundled", loss)


def in_jax(workload, params, model_state, batch, rng):
    import jax

    from algorithmic_efficiency.submissions._shared import jax_training

    def outcome(way, result):
        (loss, state), grads = jax.device_get(result)
        parts = {"loss": loss, "gradient": grads, "state": state}
        return {
            f"{way}/{name}": np.concatenate([[0], *map(np.ravel, jax.tree.leaves(tree))])
            for name, tree in parts.items()
        }

    if workload.has_device_axis:
        return outcome("official", under_pmap(workload, params, model_state, batch, rng))

    def mean_loss(params, batch):
        summed, count, state = losses_of(workload, params, model_state, batch, rng)
        return summed / count, state

    def bundled(params, batch):
        settings = Settings(label_smoothing=SMOOTHING)
        arguments = params, model_state, batch, rng
        return jax_training._loss_and_gradient(workload, settings, True, *arguments)

    official = jax.jit(jax.value_and_grad(mean_loss, has_aux=True))(params, batch)
    return outcome("official", official) | outcome("bundled", jax.jit(bundled)(params, batch))


def under_pmap(workload, params, model_state, batch, rng):
    jax = sys.modules["jax"]

    def summed_loss(params, model_state, batch):
        summed, *others = losses_of(workload, params, model_state, batch, rng)
        return summed, others

    def on_device(*arguments):
        (summed, (count, state)), grads = jax.value_and_grad(summed_loss, has_aux=True)(*arguments)
        summed, count, grads = jax.lax.psum((summed, count, grads), "batch")
        state = jax.lax.pmean(state, "batch")
        return (summed / count, state), jax.tree.map(lambda grad: grad / count, grads)

    results = jax.pmap(on_device, axis_name="batch")(params, model_state, batch)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], results)
