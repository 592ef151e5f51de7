"""Small defined workloads, made in this process."""

import numpy as np
import torch
from torch import nn

from algorithmic_efficiency import api
from algorithmic_efficiency.api import workloads
from algorithmic_efficiency.backends.evaluation import Evaluator
from tests.harness import key, make_workload

_random = np.random.RandomState(0)
X = _random.normal(size=(61, 4)).astype(np.float32)
LABELS = _random.randint(3, size=61)
VALUES = _random.normal(size=(61, 3)).astype(np.float32)


def linear(outputs=3):
    return nn.Linear(4, outputs)


def define(model=linear, inputs=X, targets=LABELS, **arguments):
    usual = {"train": (inputs, targets), "validation": (inputs, targets), "loss": "cross_entropy"}
    return api.define_workload(model, **{"batch_size": 8, "name": "toy"} | usual | arguments)


def start(defined, framework="pytorch", seed=0, **options):
    """Returns the object that a submission gets, the parameters and the model state."""
    with workloads.in_this_process(defined) as name:
        workload = make_workload(name, framework, **options)
    return workload, *workload.init_model_fn(key(workload, seed))


def evaluate(workload, params, state, batch_size=16):
    return Evaluator(workload, batch_size=batch_size, splits=["validation", "test"])(params, state)


class Noisy(torch.utils.data.Dataset):
    """Augments its examples from the global generators."""

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return torch.tensor(X[index]) + torch.randn(4) + np.random.rand(), int(LABELS[index])
