"""Calls a submission's functions as the harness does, on workloads small enough to reason about."""

import collections
import importlib
import json

import numpy as np

from tests.support import GOLDEN

FRAMEWORKS = ("pytorch", "jax")
ALGORITHMS = ("nadamw", "schedule_free", "shampoo")
RNG = np.array([0, 1], np.uint32)


def submission(algorithm, framework):
    return importlib.import_module(
        f"algorithmic_efficiency.submissions.{algorithm}.{framework}_submission"
    )


def toys(framework):
    return importlib.import_module(f"tests.algorithms.{framework}_toys")


class Log:
    def __init__(self):
        self.rows = {}

    def append_scalar_metrics(self, metrics, global_step):
        self.rows[global_step] = {name: float(value) for name, value in metrics.items()}


class Run:
    """One trial. `point` is a dict of hyperparameters, or None for self-tuning."""

    def __init__(self, algorithm, workload, point):
        self.module = submission(algorithm, workload.framework)
        self.workload = workload
        self.hyperparameters = None
        if point is not None:
            self.hyperparameters = collections.namedtuple("Hyperparameters", point)(**point)
        self.params, self.model_state = workload.init_model_fn(RNG)
        self.state = self.module.init_optimizer_state(
            workload, self.params, self.model_state, self.hyperparameters, RNG
        )
        self.global_step = 0
        self.eval_results = []

    def _call(self, function, **more):
        self.state, self.params, self.model_state = function(
            workload=self.workload,
            current_param_container=self.params,
            current_params_types=None,
            model_state=self.model_state,
            hyperparameters=self.hyperparameters,
            loss_type=None,
            optimizer_state=self.state,
            eval_results=self.eval_results,
            global_step=self.global_step,
            rng=RNG,
            **more,
        )

    def step(self, batch):
        batch = self.module.data_selection(
            self.workload,
            iter([self.workload.place(batch)]),
            self.state,
            self.params,
            self.model_state,
            self.hyperparameters,
            self.global_step,
            RNG,
        )
        self._call(self.module.update_params, batch=batch)
        self.global_step += 1

    def weights(self):
        """What an evaluation would see, as NumPy arrays by name."""
        self._call(self.module.prepare_for_eval)
        return self.workload.to_numpy(self.params)

    def follow(self, grads):
        """Takes a step for each row of `grads`, and returns the weights after each."""
        history = []
        for step in range(len(next(iter(grads.values())))):
            self.step(gradient_batch({name: rows[step] for name, rows in grads.items()}))
            history.append(self.weights())
        return stacked(history)


def stacked(history):
    return {name: np.stack([weights[name] for weights in history]) for name in history[0]}


def gradient_batch(grads, count=1.0):
    """The batch on which the `Linear` workloads have the summed gradient `grads`."""
    return {"inputs": grads, "targets": np.float32(count)}


def linear_run(algorithm, framework, init, point, step_hint=25):
    return Run(algorithm, toys(framework).Linear(init, step_hint), point)


def random_problem(shapes, steps, seed=0):
    """Initial weights and gradients."""
    rng = np.random.default_rng(seed)
    init = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    grads = {
        name: rng.normal(size=(steps, *shape)).astype(np.float32) for name, shape in shapes.items()
    }
    return init, grads


def assert_close(actual, expected, atol):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=0, atol=atol, equal_nan=False, err_msg=name
        )


class Golden:
    """A trajectory of the authors' own code."""

    def __init__(self, name):
        self.facts = json.loads((GOLDEN / "submissions" / f"{name}.json").read_text())
        with np.load(GOLDEN / "submissions" / f"{name}.npz") as arrays:
            self.arrays = dict(arrays)
        self.algorithm = next(known for known in ALGORITHMS if name.startswith(known))
        self.atol = self.facts["tolerance"]["atol"]
        self.point = dict(self.facts["hyperparameters"])
        if name.startswith("schedule_free_v1"):
            self.point["version"] = "v1"

    def __getitem__(self, kind):
        return {name: self.arrays[f"{kind}/{name}"] for name in self.facts["shapes"]}

    def start(self, framework):
        return linear_run(
            self.algorithm, framework, self["init"], self.point, self.facts["step_hint"]
        )
