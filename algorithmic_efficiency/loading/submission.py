"""Finding a submission, importing it, and checking it before any training."""

import dataclasses
import hashlib
import inspect
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from algorithmic_efficiency.compat import layout, sources
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.loading.importer import Importer
from algorithmic_efficiency.workload_spec import WorkloadSpec

SEARCH_SPACE_FILE = "tuning_search_space.json"
# The submission's folder is imported as this package, so that its relative imports work.
PACKAGE = "_algoeff_submission"

_STATE = ("current_param_container", "current_params_types", "model_state", "hyperparameters")
_PROGRESS = ("loss_type", "optimizer_state", "eval_results", "global_step", "rng")
_PARAMETERS = {
    "get_batch_size": ("workload_name",),
    "init_optimizer_state": ("workload", "model_params", "model_state", "hyperparameters", "rng"),
    "data_selection": (
        *("workload", "input_queue", "optimizer_state", "current_param_container"),
        *("model_state", "hyperparameters", "global_step", "rng"),
    ),
    "update_params": ("workload", *_STATE, "batch", *_PROGRESS),
    "prepare_for_eval": ("workload", *_STATE, *_PROGRESS),
    "get_eval_batch_size": ("workload_name",),
    "get_pipeline_stages": ("workload_name",),
}
_OPTIONAL = ("prepare_for_eval", "get_eval_batch_size", "get_pipeline_stages")
_BY_KEYWORD = ("update_params", "prepare_for_eval")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Submission:
    path: Path
    # Of the files of its own that the submission imports.
    source_hash: str
    # "jit" or "pmap", going by its source.
    jax_layout: str
    takes_train_state: bool
    get_batch_size: Callable[..., Any]
    init_optimizer_state: Callable[..., Any]
    data_selection: Callable[..., Any]
    update_params: Callable[..., Any]
    prepare_for_eval: Callable[..., Any] | None
    get_eval_batch_size: Callable[..., Any] | None
    get_pipeline_stages: Callable[..., Any] | None

    def batch_size(self, workload: WorkloadSpec) -> int:
        if workload.batch_size is not None:
            return workload.batch_size
        if (size := _ask(self.get_batch_size, workload)) is None:
            raise InputError(
                f"get_batch_size of {self.path} has no batch size for {workload.name!r}. "
                "Add one there, or pass --batch_size."
            )
        return size

    def eval_batch_size(self, workload: WorkloadSpec) -> int | None:
        return self.get_eval_batch_size and _ask(self.get_eval_batch_size, workload)

    def pipeline_stages(self, workload: WorkloadSpec) -> int:
        if self.get_pipeline_stages is None:
            return 1
        if (stages := _ask(self.get_pipeline_stages, workload)) is None:
            raise InputError(
                f"get_pipeline_stages of {self.path} rejects {workload.name!r}. "
                "Choose a workload that the submission can divide."
            )
        return stages


def _ask(function: Callable[[str], Any], workload: WorkloadSpec) -> int | None:
    for name in dict.fromkeys([workload.name, workload.base]):
        try:
            size = function(name)
        except (ValueError, KeyError):
            continue
        if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
            raise InputError(
                f"{function.__name__}({name!r}) returned {size!r}. Return a whole number above 0."
            )
        return operator.index(size)
    return None


def locate(text: str, framework: str) -> tuple[Path, Path | None]:
    """The file that --submission_path means, and the search space that comes with a folder."""
    path, bundled = Path(text).expanduser(), registry.algorithms()
    names = (f"{framework}_submission.py", "submission.py")
    # A folder of results may well be named after its algorithm.
    if text in bundled and not any((path / name).is_file() for name in names):
        path = bundled[text]
    if path.is_dir():
        space = path / SEARCH_SPACE_FILE
        for name in names:
            if (path / name).is_file():
                return path / name, space if space.is_file() else None
        raise InputError(f"The folder {path} has no {' or '.join(names)}. Name the file itself.")
    if not path.is_file():
        choices = unknown_name("bundled algorithm", text, bundled)
        raise InputError(f"--submission_path is not a file or a folder. {choices}")
    if path.suffix != ".py":
        raise InputError(f"--submission_path={text} is not a Python file. Name a .py file.")
    _check_framework(path, framework)
    return path, None


def _check_framework(path: Path, framework: str) -> None:
    imported = {module.partition(".")[0] for module in sources.read(path).imports}
    written_for = [name for name, (own, *_) in registry.FRAMEWORKS.items() if own in imported]
    if written_for and framework not in written_for:
        raise InputError(
            f"{path} is written for {written_for[0]}, but --framework is {framework}. "
            f"Pass --framework={written_for[0]}, or name another file."
        )


def load(path: Path) -> Submission:
    file = path.resolve()
    importer = Importer(file.parent, PACKAGE)
    module = importer.load(file.name)

    functions: dict[str, Any] = {name: getattr(module, name, None) for name in _PARAMETERS}
    missing = [name for name in _PARAMETERS if name not in _OPTIONAL and functions[name] is None]
    if missing:
        signatures = "".join(f"\n  def {_signature(name)}" for name in missing)
        raise InputError(f"{path} does not define {', '.join(missing)}. Add:{signatures}")
    takes_train_state = callable(functions["update_params"]) and (
        "train_state" in inspect.signature(functions["update_params"]).parameters
    )
    for name, function in functions.items():
        if function is not None:
            _check_signature(path, name, function, takes_train_state and name == "update_params")
    own = importer.own_sources()
    main_files = {file, _file_of(functions["update_params"]) or file}
    return Submission(
        path=path,
        source_hash=_hash_sources(own),
        jax_layout=layout.detect([*map(sources.read, main_files)], own),
        takes_train_state=takes_train_state,
        **functions,
    )


def _signature(name: str) -> str:
    return f"{name}({', '.join(_PARAMETERS[name])})"


def _check_signature(path: Path, name: str, function: Any, with_train_state: bool) -> None:
    arguments = dict.fromkeys(_PARAMETERS[name] + ("train_state",) * with_train_state)
    try:
        if name in _BY_KEYWORD:
            inspect.signature(function).bind(**arguments)
        else:
            inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise InputError(
            f"{name} of {path} cannot be called ({error}). Define it as:\n  def {_signature(name)}"
        ) from None


def _file_of(function: Any) -> Path | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Path(code.co_filename) if code and Path(code.co_filename).is_file() else None


def _hash_sources(own: list[sources.Source]) -> str:
    digest = hashlib.sha256()
    for source in own:
        digest.update(source.path.read_bytes())
    return digest.hexdigest()[:16]
