"""The toy workloads of pytorch_toys.py, in JAX. A name with slashes is a nested parameter."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import sharding


class _Toy:
    framework = "jax"
    metrics_logger = None
    target_metric_name, higher_is_better = "accuracy", True

    def __init__(self, init, step_hint):
        self.init, self.step_hint = init, step_hint
        self.points = None

    record_hyperparameters = spec.Workload.record_hyperparameters

    def init_model_fn(self, rng):
        params = jax.tree.map(jnp.array, unflatten_dict(self.init, sep="/"))
        return jax.device_put(params, sharding.replicated()), None

    def place(self, batch):
        return batch

    def to_numpy(self, params):
        return {name: np.array(leaf) for name, leaf in flatten_dict(params, sep="/").items()}


class Linear(_Toy):
    def model_fn(self, params, batch, model_state, mode, rng, dropout_rate, **_):
        self.dropout_rate = dropout_rate
        weights = flatten_dict(params, sep="/")
        if self.points is not None:
            jax.debug.callback(lambda point: self.points.append(self.to_numpy(point)), params)
        return sum((weights[name] * grad).sum() for name, grad in batch["inputs"].items()), None

    def loss_fn(self, label_batch, logits_batch, mask_batch, label_smoothing):
        self.label_smoothing = label_smoothing
        return {"summed": logits_batch, "n_valid_examples": label_batch}


class Normalised(_Toy):
    def init_model_fn(self, rng):
        width = len(self.init["out"])
        state = {"batch_stats": {"mean": jnp.zeros(width), "var": jnp.ones(width)}}
        return super().init_model_fn(rng)[0], jax.device_put(state, sharding.replicated())

    def place(self, batch):
        return jax.device_put(batch, sharding.along_batch())

    def model_fn(
        self,
        params,
        batch,
        model_state,
        mode,
        rng,
        update_batch_norm,
        dropout_rate,
        use_running_average_bn=None,
    ):
        if use_running_average_bn is None:
            use_running_average_bn = not update_batch_norm
        norm = nn.BatchNorm(use_running_average_bn, momentum=0.9, use_bias=False, use_scale=False)
        hidden, new = norm.apply(model_state, batch["inputs"] @ params["in"], mutable="batch_stats")
        return hidden @ params["out"], new if update_batch_norm else model_state

    def loss_fn(self, label_batch, logits_batch, mask_batch, label_smoothing):
        errors = (logits_batch - label_batch) ** 2
        return {"summed": errors.sum(), "n_valid_examples": len(errors)}

    def running_mean(self, run):
        return np.array(run.model_state["batch_stats"]["mean"])
