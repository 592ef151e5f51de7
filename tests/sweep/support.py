"""Small sweeps, run as a user runs them."""

import pandas as pd

from tests.support import algoeff

# A linear model, so that a trial takes next to no time. Too high a rate makes SGD diverge.
WORKLOAD = """
import numpy as np
from torch import nn
from algorithmic_efficiency import api

def model(width=4, bias=True):
    return nn.Sequential(nn.Linear(3, width, bias=bias), nn.Linear(width, 1))

x = np.random.RandomState(0).normal(size=(300, 3))
y = x @ [[1.0], [-2.0], [0.5]]
workload = api.define_workload(
    model, train=(x[:256], y[:256]), validation=(x[256:], y[256:]), loss="mse", batch_size=8,
    steps=30, name="line",
)
"""


def sweep_arguments(folder, *flags, **settings):
    (folder / "line.py").write_text(WORKLOAD)
    settings = {
        "submissions": "adamw",
        "workloads": folder / "line.py",
        "framework": "pytorch",
        "num_seeds": 1,
        "experiment_dir": folder / "grid",
        **settings,
    }
    given = [f"--{name}={value}" for name, value in settings.items() if value is not None]
    return ["sweep", *given, *flags]


def sweep(folder, *flags, status=0, **settings):
    return algoeff(*sweep_arguments(folder, *flags, **settings), status=status, timeout=900)


def table(folder, name):
    return pd.read_csv(folder / "grid" / "results" / name)
