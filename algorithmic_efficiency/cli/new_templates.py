"""The files that `algoeff new` writes. They import only names that the official harness has."""

from algorithmic_efficiency.submissions._shared.batches import BATCH_SIZES

SEARCH_SPACE = """\
{
  "learning_rate": {"min": 0.0001, "max": 0.01, "scaling": "log"},
  "one_minus_beta1": {"min": 0.02, "max": 0.5, "scaling": "log"},
  "beta2": {"feasible_points": [0.999]},
  "weight_decay": {"min": 0.005, "max": 1.0, "scaling": "log"},
  "warmup_factor": {"feasible_points": [0.05]},
  "label_smoothing": {"feasible_points": [0.1, 0.2]},
  "dropout_rate": {"feasible_points": [0.0, 0.1]}
}
"""

_BATCH_SIZE_LINES = "\n".join(f'    "{name}": {size},' for name, size in BATCH_SIZES.items())
_COMMON = f"""
# Self-tuning uses these. Under external tuning, a point of tuning_search_space.json replaces them.
DEFAULTS = types.SimpleNamespace(
    learning_rate=0.002,
    one_minus_beta1=0.1,
    beta2=0.999,
    weight_decay=0.08,
    warmup_factor=0.05,
    label_smoothing=0.1,
    dropout_rate=0.1,
)

# The number of examples in each step, summed over all devices.
BATCH_SIZES = {{
{_BATCH_SIZE_LINES}
}}


def get_batch_size(workload_name):
    if workload_name not in BATCH_SIZES:
        # The harness then asks again, with the name of the variant's base workload.
        raise ValueError(f"No batch size for {{workload_name}}.")
    return BATCH_SIZES[workload_name]

"""
_SELECT = '''
def data_selection(workload, input_queue, optimizer_state, current_param_container, model_state,
                   hyperparameters, global_step, rng):
    return next(input_queue)


def update_params(workload, current_param_container, current_params_types, model_state,
                  hyperparameters, batch, loss_type, optimizer_state, eval_results, global_step,
                  rng, train_state=None):
    """Takes one training step. The time that it takes counts towards the score."""
'''
_PREPARE = '''

def prepare_for_eval(workload, current_param_container, current_params_types, model_state,
                     hyperparameters, loss_type, optimizer_state, eval_results, global_step, rng):
    """Returns the weights to evaluate, such as an average. Training continues from them."""
    return optimizer_state, current_param_container, model_state
'''
_INIT = '''
def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    """Returns the optimizer state, which checkpoints save. Called once per trial, and not timed."""
    h = hyperparameters or DEFAULTS
    # This puts the defaults into the trial's summary. The official harness lacks the method.
    if hyperparameters is None and hasattr(workload, "record_hyperparameters"):
        workload.record_hyperparameters(vars(DEFAULTS))
    warmup_steps = int(h.warmup_factor * workload.step_hint)
    decay_steps = max(workload.step_hint - warmup_steps, 1)
'''


_PYTORCH = f'''\
"""An AlgoPerf submission in PyTorch: AdamW with warm-up and cosine decay, for you to change."""

import math
import types

import torch
import torch.distributed as dist
from algoperf import spec
from algoperf.pytorch_utils import pytorch_setup

USE_DDP = pytorch_setup()[0]
{_COMMON}\
{_INIT}
    def learning_rate_factor(step):
        if step < warmup_steps:
            return step / warmup_steps
        return (1 + math.cos(math.pi * min((step - warmup_steps) / decay_steps, 1))) / 2

    # Your optimizer goes here.
    optimizer = torch.optim.AdamW(
        model_params.parameters(),
        lr=h.learning_rate,
        betas=(1.0 - h.one_minus_beta1, h.beta2),
        weight_decay=h.weight_decay,
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, learning_rate_factor)
    # The official harness can save only a dict whose values have a state_dict().
    return {{"optimizer": optimizer, "scheduler": scheduler}}

{_SELECT}\
    h = hyperparameters or DEFAULTS
    model, optimizer = current_param_container, optimizer_state["optimizer"]
    model.train()
    optimizer.zero_grad()
    logits, model_state = workload.model_fn(
        params=model,
        augmented_and_preprocessed_input_batch=batch,
        model_state=model_state,
        mode=spec.ForwardPassMode.TRAIN,
        rng=rng,
        update_batch_norm=True,
        dropout_rate=h.dropout_rate,
    )
    losses = workload.loss_fn(
        label_batch=batch["targets"],
        logits_batch=logits,
        mask_batch=batch.get("weights"),
        label_smoothing=h.label_smoothing,
    )
    count = losses["n_valid_examples"].to(losses["summed"], copy=True)
    ranks = dist.get_world_size() if USE_DDP else 1
    if USE_DDP:
        dist.all_reduce(count)
    # The mean over the examples of all ranks. DDP divides the gradients by the number of ranks.
    loss = losses["summed"] * ranks / count.clamp(min=1)
    loss.backward()
    optimizer.step()
    optimizer_state["scheduler"].step()

    # Only one rank has a logger, so this is that rank's loss. Reading it waits for the device.
    if workload.metrics_logger is not None and global_step % 100 == 0:
        workload.metrics_logger.append_scalar_metrics({{"loss": loss.item()}}, global_step)
    return optimizer_state, model, model_state
{_PREPARE}'''

_JAX = f'''\
"""An AlgoPerf submission in JAX: AdamW with warm-up and cosine decay, for you to change."""

import functools
import types

import jax
import jax.numpy as jnp
import optax
from algoperf import jax_sharding_utils, spec
{_COMMON}\
{_INIT}\
    schedule = optax.warmup_cosine_decay_schedule(
        0.0, h.learning_rate, warmup_steps, warmup_steps + decay_steps
    )
    # Your optimizer goes here.
    optimizer = optax.adamw(
        schedule, b1=1 - h.one_minus_beta1, b2=h.beta2, weight_decay=h.weight_decay
    )

    # Every device has all the weights and a part of the batch. JAX adds up the gradients.
    replicated = jax_sharding_utils.get_replicate_sharding()
    sharded = jax_sharding_utils.get_batch_dim_sharding()
    step = jax.jit(
        functools.partial(train_step, workload, h, optimizer),
        in_shardings=(replicated, replicated, replicated, sharded, replicated),
        out_shardings=replicated,
        donate_argnums=(0, 1, 2),
    )
    # The official harness expects a pair, and saves only the first of the two.
    return jax.jit(optimizer.init, out_shardings=replicated)(model_params), step


def train_step(workload, h, optimizer, state, params, model_state, batch, rng):
    def mean_loss(params):
        logits, new_model_state = workload.model_fn(
            params,
            batch,
            model_state,
            spec.ForwardPassMode.TRAIN,
            rng,
            update_batch_norm=True,
            dropout_rate=h.dropout_rate,
        )
        losses = workload.loss_fn(
            label_batch=batch["targets"],
            logits_batch=logits,
            mask_batch=batch.get("weights"),
            label_smoothing=h.label_smoothing,
        )
        return losses["summed"] / jnp.maximum(losses["n_valid_examples"], 1), new_model_state

    (loss, new_model_state), grads = jax.value_and_grad(mean_loss, has_aux=True)(params)
    updates, state = optimizer.update(grads, state, params)
    return state, optax.apply_updates(params, updates), new_model_state, loss

{_SELECT}\
    state, step = optimizer_state
    state, params, model_state, loss = step(state, current_param_container, model_state, batch, rng)

    # Reading the loss waits for the device, so log only every 100 steps.
    if workload.metrics_logger is not None and global_step % 100 == 0:
        workload.metrics_logger.append_scalar_metrics({{"loss": float(loss)}}, global_step)
    return (state, step), params, model_state
{_PREPARE}'''

SUBMISSIONS = {"pytorch": _PYTORCH, "jax": _JAX}
