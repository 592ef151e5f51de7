"""Toy workloads in PyTorch."""

import torch
from torch.utils._pytree import tree_map

from algorithmic_efficiency import spec


class _Toy:
    framework = "pytorch"
    metrics_logger = None
    target_metric_name, higher_is_better = "accuracy", True

    def __init__(self, init, step_hint):
        self.init, self.step_hint = init, step_hint
        # If set to a list, gets the weights of every forward pass.
        self.points = None

    record_hyperparameters = spec.Workload.record_hyperparameters

    def place(self, batch):
        return tree_map(torch.tensor, batch)

    def to_numpy(self, model):
        model = getattr(model, "module", model)
        return {name: p.detach().numpy().copy() for name, p in model.weights.items()}


class _Dot(torch.nn.Module):
    def __init__(self, init):
        super().__init__()
        # Given pairs, a ParameterDict keeps their order.
        self.weights = torch.nn.ParameterDict([(k, torch.tensor(v)) for k, v in init.items()])

    def forward(self, grads):
        return sum((self.weights[name] * grad).sum() for name, grad in grads.items())


class Linear(_Toy):
    """The loss is the dot product of the weights and the batch, so the batch is the gradient."""

    def init_model_fn(self, rng):
        model = _Dot(self.init)
        if torch.distributed.is_initialized():
            model = torch.nn.parallel.DistributedDataParallel(model)
        return model, None

    def model_fn(self, params, augmented_and_preprocessed_input_batch, dropout_rate, **_):
        self.dropout_rate = dropout_rate
        if self.points is not None:
            self.points.append(self.to_numpy(params))
        return params(augmented_and_preprocessed_input_batch["inputs"]), None

    def loss_fn(self, label_batch, logits_batch, mask_batch, label_smoothing):
        self.label_smoothing = label_smoothing
        return {"summed": logits_batch, "n_valid_examples": label_batch}


class Normalised(_Toy):
    """Regression through a matrix, batch norm and a vector."""

    def init_model_fn(self, rng):
        model = _Dot(self.init)
        model.norm = torch.nn.BatchNorm1d(len(self.init["out"]), affine=False)
        return model, None

    def model_fn(self, params, augmented_and_preprocessed_input_batch, update_batch_norm, **_):
        params.norm.momentum = 0.1 if update_batch_norm else 0.0
        hidden = augmented_and_preprocessed_input_batch["inputs"] @ params.weights["in"]
        return params.norm(hidden) @ params.weights["out"], None

    def loss_fn(self, label_batch, logits_batch, mask_batch, label_smoothing):
        errors = (logits_batch - label_batch) ** 2
        return {"summed": errors.sum(), "n_valid_examples": torch.tensor(len(errors))}

    def running_mean(self, run):
        return run.params.norm.running_mean.numpy().copy()
