"""Starting Python processes quickly, by forking one that has imported the framework already.

A test that depends on how a process starts or is torn down asks for a `fresh` one.
"""

import atexit
import functools
import importlib
import os
import runpy
import subprocess
import sys
import types
from pathlib import Path

from algorithmic_efficiency.launch.fork_server import ForkServer

ROOT = Path(__file__).resolve().parent.parent

_ALWAYS = ["algorithmic_efficiency.cli.main", "algorithmic_efficiency.training.runner"]
_ALWAYS += ["absl.flags", "filelock", "msgspec", "charset_normalizer", "psutil"]
_MODULES = {
    None: _ALWAYS,
    "pytorch": [*_ALWAYS, "torch._dynamo", "algorithmic_efficiency.backends.pytorch.workload"],
    "jax": [
        *_ALWAYS,
        "optax",
        "jaxlib.mlir.dialects.mhlo",
        "algorithmic_efficiency.backends.jax.workload",
    ],
}
# Python or a library reads these as it starts, so each choice of them needs a server of its own.
_READ_AT_START = ("PYTHON", "OMP_", "JAX_", "XLA_", "MALLOC_", "TORCH", "LC_", "LANG")


def _preload(framework):
    for module in _MODULES[framework]:
        importlib.import_module(module)
    importlib.import_module("algorithmic_efficiency.loading.registry").workloads()


def _run_as_python_would(arguments):
    # The server has cached the lists of files in folders that tests have written to since.
    importlib.invalidate_caches()
    match arguments:
        case ["-m", module, *rest]:
            sys.argv, sys.path[:0] = [module, *rest], [str(Path.cwd())]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv, sys.path[:0] = ["-c", *rest], [""]
            main = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(compile(code, "<string>", "exec"), vars(main))
        case [script, *_]:
            sys.argv, sys.path[:0] = arguments, [str(Path(script).resolve().parent)]
            runpy.run_path(script, run_name="__main__")


def _settings_read_at_start(environment):
    return {item for item in environment.items() if item[0].startswith(_READ_AT_START)}


@functools.cache
def _server(framework, settings):
    others = {k: v for k, v in os.environ.items() if not k.startswith(_READ_AT_START)}
    server = ForkServer(others | dict(settings), functools.partial(_preload, framework))
    atexit.register(server.close)
    return server


def _framework_of(arguments):
    """The framework that this command line will import itself, as far as that can be told."""
    if arguments[0] == "-m" and arguments[2:3] != ["run"]:
        return None
    flags = [word for word in arguments if word.startswith("--framework=")]
    named = flags[-1].partition("=")[2] if flags else None
    return named if named in _MODULES else None


def start(arguments, *, env, stdout, stderr, cwd=ROOT, framework=None, fresh=False):
    """Starts `python *arguments`, and returns something with the methods of `subprocess.Popen`."""
    arguments = list(map(str, arguments))
    usual = {**os.environ, "PYTHONPATH": str(ROOT)}
    environment = usual | env
    settings = _settings_read_at_start(environment)
    unusual = {name for name, _ in settings - _settings_read_at_start(usual)}
    has_options = arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")
    can_fork = sys.platform == "linux" and environment.get("CUDA_VISIBLE_DEVICES") == ""
    if fresh or has_options or not can_fork or unusual - {"JAX_NUM_CPU_DEVICES"}:
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    framework = framework or _framework_of(arguments)
    if framework != "jax":
        settings = _settings_read_at_start(usual)
    return _server(framework, frozenset(settings)).start(
        functools.partial(_run_as_python_would, arguments),
        environment=environment,
        stdout=stdout.fileno(),
        stderr=stderr.fileno(),
        working_folder=cwd,
    )
