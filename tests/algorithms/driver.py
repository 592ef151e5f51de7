"""Calls a submission's functions as the harness does, on workloads small enough to reason about."""

import collections
import functools
import importlib
import json

import numpy as np

from algorithmic_efficiency.checkpoint.store import Checkpoints
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.loading.submission import PACKAGE
from algorithmic_efficiency.rules import search_space
from tests import harness
from tests.support import GOLDEN

FRAMEWORKS = ("pytorch", "jax")
ALGORITHMS = tuple(registry.algorithms())
RNG = np.array([0, 1], np.uint32)


def submission(algorithm, framework):
    return importlib.import_module(
        f"algorithmic_efficiency.submissions.{algorithm}.{framework}_submission"
    )


def self_tuning(algorithm):
    name = f"algorithmic_efficiency.submissions.{algorithm}.settings"
    return importlib.import_module(name).SELF_TUNING


def points_of(algorithm):
    path = registry.algorithms()[algorithm] / "tuning_search_space.json"
    return search_space.SearchSpace.read(path).first_points(5)


def toys(framework):
    return importlib.import_module(f"tests.algorithms.{framework}_toys")


class Log:
    def __init__(self):
        self.rows = {}

    def append_scalar_metrics(self, metrics, global_step):
        self.rows[global_step] = {name: float(value) for name, value in metrics.items()}


class Run:
    """One trial of a module or a bundled name. `point` is a dict, or None for self-tuning."""

    def __init__(self, algorithm, workload, point):
        is_name = isinstance(algorithm, str)
        self.module = submission(algorithm, workload.framework) if is_name else algorithm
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

    def prepare_for_eval(self):
        self._call(self.module.prepare_for_eval)

    def weights(self):
        """What an evaluation would see, as NumPy arrays by name."""
        self.prepare_for_eval()
        return self.workload.to_numpy(self.params)

    def follow(self, grads):
        """Takes a step for each row of `grads`, and returns the weights after each."""
        history = []
        for step in range(len(next(iter(grads.values())))):
            self.step(gradient_batch({name: rows[step] for name, rows in grads.items()}))
            history.append(self.weights())
        return stacked(history)


def through_checkpoint(run, fresh, folder):
    """Saves `run`, and loads it over `fresh`."""

    def state(run):
        names = ("params", "model_state", "state", "global_step")
        return {name: getattr(run, name) for name in names}

    folder.mkdir(exist_ok=True)
    checkpoints = Checkpoints(folder, harness.make_backend(run.workload.framework))
    assert checkpoints.save(run.global_step, state(run))
    vars(fresh).update(checkpoints.restore(state(fresh), PACKAGE))


@functools.cache
def _digits(framework):
    """mnist_mini with a short schedule. One for all tests, so that JAX compiles its model once."""
    workload = harness.make_workload("mnist_mini", framework)
    workload.framework, workload.step_hint = framework, 160
    order = np.random.default_rng(0).permutation(workload.num_train_examples)
    parts = np.split(order[:2048], np.arange(128, 2048, 32))
    batches = [workload.pipeline.assemble("train", part, len(part)) for part in parts]
    # The benchmark's pixels are 255 times too large, which saturates the model under plain SGD.
    return workload, [batch | {"inputs": batch["inputs"] / 255} for batch in batches]


def losses_on_digits(algorithm, framework):
    """On images that it does not see, before and after 120 steps of self-tuning."""
    workload, (unseen, *batches) = _digits(framework)
    run = Run(algorithm, workload, None)

    def loss():
        run.prepare_for_eval()
        batch = workload.place(unseen)
        logits = workload.eval_outputs(run.params, run.model_state, batch)
        return float(workload.loss_fn(batch["targets"], logits)["summed"])

    before = loss()
    for batch in 2 * batches:
        run.step(batch)
    return before, loss()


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
        if self.algorithm == "muon":
            self.point["one_minus_beta1"] = 1 - self.point.pop("pair_beta1")
            self.point["epsilon"] = self.point.pop("pair_eps")
            assert self.point.pop("pair_debias")
            self.point = {key.removeprefix("pair_"): value for key, value in self.point.items()}

    def as_pytorch_matrices(self):
        """Muon's tensors have their inputs first, and PyTorch's layers their outputs."""
        for key, array in self.arrays.items():
            shape = self.facts["shapes"][key.partition("/")[2]]
            if len(shape) > 1:
                matrices = array.reshape(*array.shape[: -len(shape)], shape[0], -1)
                self.arrays[key] = np.ascontiguousarray(matrices.mT)

    def __getitem__(self, kind):
        return {name: self.arrays[f"{kind}/{name}"] for name in self.facts["shapes"]}

    def start(self, framework):
        return linear_run(
            self.algorithm, framework, self["init"], self.point, self.facts["step_hint"]
        )
