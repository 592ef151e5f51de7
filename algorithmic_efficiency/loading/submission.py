"""Importing a submission, and asking it for its batch sizes."""

import contextlib
import dataclasses
import inspect
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from algorithmic_efficiency.compat import aliases, current, layout, sources
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import named, registry, signatures, source_hash, user_code
from algorithmic_efficiency.loading.finding import Source
from algorithmic_efficiency.loading.importer import Importer
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.loading.named import NamedOptimizer
from algorithmic_efficiency.workload_spec import WorkloadSpec

# The submission's folder is imported as this package, so that its relative imports work.
# Checkpoints store the name.
PACKAGE = "_algoeff_submission"
# Raise this if the same optimizer with the same hyperparameters would train differently, so that
# its old trials are not continued.
_NAMED_OPTIMIZER_REVISION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Submission:
    """A submission's functions, whose signatures have been checked."""

    source: Source
    # Of the files of its own that it imports. NAME@REVISION for a bundled algorithm, and
    # MODULE:NAME@REVISION for an installed optimizer, whose version is among the dependencies.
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
    # For `algoeff compare`.
    get_starting_point: Callable[..., Any] | None
    get_values_to_tune: Callable[..., Any] | None

    def batch_size(self, workload: WorkloadSpec) -> int:
        """Returns the workload's own batch size if it has one, and otherwise the submission's."""
        if workload.batch_size is not None:
            return workload.batch_size
        if (size := _ask(self.get_batch_size, workload)) is None:
            raise InputError(
                f"get_batch_size of {self.source} has no batch size for {workload.name!r}. "
                "Add one there, or pass --batch_size."
            )
        return size

    def ignored_batch_size(self, workload: WorkloadSpec) -> int | None:
        """Returns the batch size that the submission wants, if the workload imposes another.

        The baselines' own sizes do not count: they are for the full-size workloads, and come with
        every submission that does not choose any.
        """
        code = getattr(inspect.unwrap(self.get_batch_size), "__code__", None)
        if workload.batch_size is None or (code and user_code.is_harness(code.co_filename)):
            return None
        with contextlib.suppress(Exception):
            if (wanted := _ask(self.get_batch_size, workload)) != workload.batch_size:
                return wanted
        return None

    def eval_batch_size(self, workload: WorkloadSpec) -> int | None:
        return self.get_eval_batch_size and _ask(self.get_eval_batch_size, workload)

    def pipeline_stages(self, workload: WorkloadSpec) -> int:
        if self.get_pipeline_stages is None:
            return 1
        if (stages := _ask(self.get_pipeline_stages, workload)) is None:
            raise InputError(
                f"get_pipeline_stages of {self.source} rejects {workload.name!r}. "
                "Choose a workload that the submission can divide."
            )
        return stages


def load(source: Source) -> Submission:
    """Imports the submission, and raises InputError if a function is missing or is wrong."""
    if isinstance(source, InlineSubmission) and source.is_optimizer:
        return _of_constructor(source, source.functions()["optimizer"], source.code.source_hash)
    if isinstance(source, InlineSubmission):
        aliases.install()
        functions = dict.fromkeys(signatures.PARAMETERS) | dict(source.functions())
        signatures.check(functions, source)
        return _submission(source, functions, source.code.source_hash, jax_layout="jit")
    if isinstance(source, NamedOptimizer):
        return _load_optimizer(source)

    file = source.resolve()
    importer = Importer(file.parent, PACKAGE)
    module = importer.load(file.name)
    functions = {name: getattr(module, name, None) for name in signatures.PARAMETERS}
    signatures.check(functions, source)
    own = importer.own_sources()
    if registry.is_bundled_algorithm(file.parent):
        hashed = source_hash.of_bundled_algorithm(file.parent)
    else:
        hashed = source_hash.of_files(each.path for each in own)
    main_files = {file, _file_of(functions["update_params"]) or file}
    jax_layout = layout.detect([*map(sources.read, main_files)], own)
    return _submission(source, functions, hashed, jax_layout)


def _load_optimizer(source: NamedOptimizer) -> Submission:
    if isinstance(source.home, Path):
        file = source.home.resolve()
        importer = Importer(file.parent, PACKAGE)
        constructor = source.take_from(importer.load(file.name))
        home = source_hash.of_files(each.path for each in importer.own_sources())
    else:
        constructor, home = named.import_object(str(source)), source.home
    return _of_constructor(source, constructor, f"{home}:{source.name}")


def _of_constructor(source: Source, constructor: Any, hashed: str) -> Submission:
    assert current.framework is not None, "A run starts its backend first."
    adapter = registry.optimizer_adapter(current.framework)
    defined = adapter.define(constructor, str(source), named.import_object)
    functions = dict.fromkeys(signatures.PARAMETERS) | vars(defined)
    return _submission(source, functions, f"{hashed}@{_NAMED_OPTIMIZER_REVISION}", jax_layout="jit")


def _submission(
    source: Source, functions: dict[str, Any], hashed: str, jax_layout: str
) -> Submission:
    return Submission(
        source=source,
        source_hash=hashed,
        jax_layout=jax_layout,
        takes_train_state=signatures.takes_train_state(functions["update_params"]),
        **functions,
    )


def _file_of(function: Any) -> Path | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Path(code.co_filename) if code and Path(code.co_filename).is_file() else None


def _ask(function: Callable[[str], Any], workload: WorkloadSpec) -> int | None:
    """Calls `function` with the workload's name, and with its base's if it rejects that."""
    for name in dict.fromkeys([workload.name, workload.base]):
        try:
            size = function(name)
        except (ValueError, KeyError):
            continue
        if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
            raise signatures.SignatureError(
                f"{function.__name__}({name!r}) returned {size!r}. Return a whole number above 0."
            )
        return operator.index(size)
    return None
