"""Building blocks for tests of the runner: workloads in this process, and runs in another."""

import contextlib
import csv
import dataclasses
import json
import os
import random
import re
import socket
import tempfile
import textwrap
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

from algorithmic_efficiency import config, rules
from algorithmic_efficiency.data import locate
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.loading import finding, registry, submission
from tests import processes
from tests.support import DEVICE, ROOT, python

FRAMEWORKS = list(config.FRAMEWORKS)
LAPTOP = list(rules.SUITES["laptop"].workloads)
MINIS = [n for n, spec in registry.workloads().items() if spec.bundled_data and n not in LAPTOP]


def minis_and_frameworks(quick=lambda name, framework: False):
    """Parameters for every pair. Those that are not `quick` go to the slow tier."""
    return [
        pytest.param(name, framework, marks=[] if quick(name, framework) else [pytest.mark.slow])
        for name in MINIS
        for framework in FRAMEWORKS
    ]


def compiles_little(name, framework):
    return framework == "pytorch" or name in ("mnist_mini", "ogbg_mini")


class InMemory:
    """Stands in for prepared data. A name that is not given is looked up without its split."""

    def __init__(self, arrays, **info):
        self._arrays, self.info = arrays, info

    def has_split(self, split):
        return True

    def array(self, name):
        return self._arrays[name if name in self._arrays else name.partition("/")[2]]


def molecules(node_feat, edge_feat, edge_index, num_nodes, num_edges, labels):
    return InMemory(
        {
            "node_feat": node_feat.astype(np.uint8),
            "edge_feat": edge_feat.astype(np.uint8),
            "edge_index": edge_index.astype(np.int32),
            "node_offsets": np.cumsum([0, *num_nodes]),
            "edge_offsets": np.cumsum([0, *num_edges]),
            "labels": np.nan_to_num(labels, nan=-1).astype(np.int8),
        }
    )


def make_backend(framework):
    if framework == "jax":
        from algorithmic_efficiency.backends.jax.backend import JaxBackend as Backend
    else:
        from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend as Backend
    backend = Backend(Topology(), DEVICE)
    # The reference outputs are of float32 arithmetic.
    backend.allow_tf32(False)
    return backend


def make_pipeline(name, prepared=None, **sizes):
    """`sizes` replace options of the model."""
    registry.import_here(name)
    spec = registry.workload(name)
    spec = dataclasses.replace(spec, model=dataclasses.replace(spec.model, **sizes))
    if prepared is None and not spec.defined_at:
        prepared = locate.open_data(spec, registry.workload_module(spec, "prepare"), Path("/none"))
    return registry.workload_module(spec, "data").Pipeline(spec, prepared)


def make_workload(name, framework, prepared=None, backend=None, **sizes):
    pipeline = make_pipeline(name, prepared, **sizes)
    goal = pipeline.spec.custom_goal or rules.default_version(name).goals[name]
    workload_class = registry.workload_module(pipeline.spec, f"{framework}_model").Workload
    return workload_class(pipeline, goal, backend or make_backend(framework))


def key(workload, seed=0):
    return np.array([seed, seed], workload.backend.key_dtype)


class BareTraining:
    """A bundled algorithm's steps without the runner."""

    def __init__(self, workload, algorithm, framework):
        self._workload, self._key = workload, key(workload)
        self.functions = submission.load(finding.find_file(algorithm, framework))
        self.params, self.model_state = workload.init_model_fn(self._key)
        self.state = self.functions.init_optimizer_state(
            workload, self.params, self.model_state, None, self._key
        )

    def step(self, batch, number):
        before = self._workload, self.params, None, self.model_state, None, batch, None, self.state
        after = self.functions.update_params(*before, [], number, self._key)
        self.state, self.params, self.model_state = after


IDLE_SUBMISSION = """
import json, os, time
from algorithmic_efficiency import spec

def get_batch_size(workload_name):
    return 16

def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    return {}

def data_selection(workload, input_queue, optimizer_state, current_param_container, model_state,
                   hyperparameters, global_step, rng):
    return next(input_queue)

def update_params(workload, current_param_container, current_params_types, model_state,
                  hyperparameters, batch, loss_type, optimizer_state, eval_results, global_step,
                  rng, train_state=None):
    params = current_param_container
{step}
    return optimizer_state, params, model_state
"""

PREPARE_FOR_EVAL = """
def prepare_for_eval(workload, current_param_container, current_params_types, model_state,
                     hyperparameters, loss_type, optimizer_state, eval_results, global_step, rng):
    params = current_param_container
{}
    return optimizer_state, params, model_state
"""


def _body(code):
    return textwrap.indent(textwrap.dedent(code), "    ")


def write_submission(folder, step="", prepare=None, extra="", name="submission.py"):
    """A submission that draws a batch and trains nothing, with code added to it."""
    source = IDLE_SUBMISSION.replace("{step}", _body(step))
    if prepare is not None:
        source += PREPARE_FOR_EVAL.format(_body(prepare))
    path = folder / name
    path.write_text(source + textwrap.dedent(extra))
    return path


def run_arguments(folder, *flags, before="", **settings):
    """A command line after `python`. `before` is code that the process runs first."""
    settings = {
        "submission_path": "nadamw",
        "workload": "mnist_mini",
        "framework": "pytorch",
        "tuning_ruleset": "self",
        "experiment_dir": folder,
        "experiment_name": "test",
        "rng_seed": 0,
        **settings,
    }
    script = ROOT / "submission_runner.py"
    if before:
        source = textwrap.dedent(before) + "\n" + script.read_text()
        script = folder / "launcher.py"
        folder.mkdir(exist_ok=True)
        script.write_text(source)
    given = [f"--{name}={value}" for name, value in settings.items() if value is not None]
    return [script, *given, *flags]


def run(folder, *flags, status=0, env=None, fresh=False, **settings):
    return python(*run_arguments(folder, *flags, **settings), status=status, env=env, fresh=fresh)


def calibrated_baseline(folder, mini):
    """Settings for `run`: the best algorithm and point that the mini's calibration found."""
    goals = json.loads(
        (ROOT / "algorithmic_efficiency" / "rules" / "mini_targets.json").read_text()
    )
    (algorithm, facts), *_ = goals["workloads"][mini]["calibration"]["finalists"].items()
    (folder / "point.json").write_text(json.dumps([facts["hyperparameters"]]))
    tuning = {"tuning_ruleset": "external", "tuning_search_space": folder / "point.json"}
    return {"workload": mini, "submission_path": algorithm, **tuning}


def timed_goal(budget_s, eval_period_s, target=2):
    """Code for `before` that gives mnist_mini a short budget in seconds, in every version."""
    return f"""
from algorithmic_efficiency import config, rules
for version in rules.VERSIONS.values():
    version.goals["mnist_mini"] = rules.Goal(
        metric="accuracy", validation_target={target}, step_hint=100,
        budget_s={budget_s}, eval_period_s={eval_period_s},
    )
"""


class Records:
    """What the one workload of an experiment left for a trial."""

    def __init__(self, folder, trial=1, name="test"):
        (self.folder,) = (folder / name).glob(f"*/trial_{trial}")

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    @property
    def summary(self):
        return self.json("summary.json")

    def rows(self, name="eval_measurements.csv"):
        with (self.folder / name).open() as file:
            return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]

    def column(self, column, name="eval_measurements.csv"):
        return [row[column] for row in self.rows(name) if column in row]

    def untimed_rows(self, name="measurements.csv"):
        varying = ("accumulated_", "score", "total_duration", "preemption_count")
        return [
            {k: v for k, v in row.items() if not k.startswith(varying)} for row in self.rows(name)
        ]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def free_port():
    """One with the next free too, which is where JAX's coordinator listens."""
    while True:
        # Below the range that the system hands out, so that no other test is given it meanwhile.
        port = random.SystemRandom().randrange(10_000, 20_000, 2)
        with contextlib.suppress(OSError):
            for candidate in (port, port + 1):
                socket.create_server(("127.0.0.1", candidate)).close()
            return port


def torchrun(ranks, port=None):
    """The arguments of `python` that go before the script."""
    address = ("--master_addr=127.0.0.1", f"--master_port={port or free_port()}")
    return ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *address]


class Ranks:
    """Processes with torchrun's variables, each a node of its own, and no launcher to end them."""

    def __init__(self, commands, env=None):
        shared = dict(env or {})
        if len(commands) > 1:
            shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
            shared |= {"WORLD_SIZE": str(len(commands)), "LOCAL_RANK": "0"}
        self._files = [tempfile.TemporaryFile("w+") for _ in commands]  # noqa: SIM115
        self.processes = [
            processes.start(
                command,
                env=shared | ({"RANK": str(rank)} if len(commands) > 1 else {}),
                stdout=file,
                stderr=file,
            )
            for rank, (command, file) in enumerate(zip(commands, self._files, strict=True))
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for file in self._files:
            file.close()

    def kill(self):
        for process in self.processes:
            process.kill()
        self.wait()

    def running(self):
        return any(process.poll() is None for process in self.processes)

    def wait(self, timeout=600):
        return [process.wait(timeout) for process in self.processes]

    def wait_until(self, condition, timeout=300):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.running() and time.monotonic() < deadline, self.outputs
            time.sleep(0.01)

    @property
    def outputs(self):
        return [os.pread(file.fileno(), 1 << 22, 0).decode() for file in self._files]


def run_ranks(count, folder, *flags, status=0, env=None, **settings):
    """Returns each rank's output."""
    with Ranks([run_arguments(folder, *flags, **settings)] * count, env) as ranks:
        assert ranks.wait() == [status] * count, "\n".join(ranks.outputs)
        return ranks.outputs


def saved_weights(records):
    """The digests of the parameters in the newest checkpoint."""
    folder = records.folder / f"checkpoint_{records.summary['global_step']}"
    name = json.loads((folder / "manifest.json").read_text())["files"][0]
    tree = json.loads(zipfile.Path(folder / name, "state.json").read_text())
    digests = re.findall(r'"array": "(\w+)"', json.dumps(tree["params"]))
    assert digests
    return digests
