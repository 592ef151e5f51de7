"""Finding the result of `define_workload`: in a file, in this process, or in a pickle of it.

Only a process that trains imports a workload's file. Any other has it described by a short-lived
process, since the file may load much data, or make arrays on a GPU.
"""

import contextlib
import dataclasses
import logging
import os
import pickle
import re
import subprocess
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.defined.definition import DefinedWorkload, Description, explaining
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.io import files, processes, text
from algorithmic_efficiency.loading import source_hash

# A file's module has this name, followed by the file's hash.
MODULE = "_algoeff_workload_file_"
_PICKLE = ".workload"
_PICKLE_VERSION = 1
_UNSEEDED = re.compile(rb"\b(default_rng|RandomState|Random)\(\s*\)")

_log = logging.getLogger(__name__)

# By the value of --workload, as `absolute` gives it.
_descriptions: dict[str, Description] = {}
_definitions: dict[str, DefinedWorkload] = {}
# The objects that a call of the API has been given, while it lasts.
_held: dict[str, tuple[DefinedWorkload, Description]] = {}
_being_imported: list[Path] = []


def find(given: str) -> tuple[Path, str] | None:
    """Returns the file and the name in FILE:NAME. The name is empty if there is none."""
    for path, member in ((given, ""), given.rpartition(":")[::2]):
        if path.endswith((".py", _PICKLE)) and os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113
            return Path(path).expanduser().resolve(), member
    return None


def absolute(given: str) -> str | None:
    """Returns --workload so that it works from any folder, or None unless it is a defined one."""
    if given in _held:
        return given
    if found := find(given):
        return f"{found[0]}:{found[1]}" if found[1] else str(found[0])
    return None


def forget() -> None:
    _descriptions.clear()
    _definitions.clear()


def framework(key: str) -> str:
    """Returns the workload's framework. That is quick if the imports of its file tell."""
    if (found := find(key)) and not found[1] and not _is_pickle(found[0]):
        imported = _imported_by(found[0])
        if ("torch" in imported) != bool(imported & {"flax", "jax"}):
            return "pytorch" if "torch" in imported else "jax"
    return description(key).framework


def description(key: str) -> Description:
    """Returns the description, without running any code of the user's in this process."""
    if key in _held:
        return _held[key][1]
    if key not in _descriptions:
        path, _ = _find_again(key)
        _descriptions[key] = _read_pickle(path)[0] if _is_pickle(path) else _describe_apart(key)
    return _descriptions[key]


def definition(key: str) -> DefinedWorkload:
    """Returns the workload itself. The first call imports its file into this process."""
    if key in _held:
        return _held[key][0]
    if key not in _definitions:
        path, member = _find_again(key)
        load = _read_pickle(path, whole=True) if _is_pickle(path) else _import(path, member)
        _descriptions[key], _definitions[key] = load
    return _definitions[key]


def check_data_repeats(key: str, hash_elsewhere: str) -> None:
    """Raises InputError if the data is random, given its hash in a process that has imported it."""
    first = description(key).data_hash
    # That process may have had another device or number of threads, which changes the rounding.
    if hash_elsewhere != first and _describe_apart(key).data_hash != first:
        raise InputError(
            f"{key} gives other data each time that it is imported, so its trials could not be "
            "compared. Seed its generator, as in np.random.default_rng(0)."
        )


@contextlib.contextmanager
def holding(workload: DefinedWorkload) -> Iterator[str]:
    """Yields a value of --workload that means this object, in this process and for the block."""
    described = _describe_object(workload)
    key = f"<{described.name} at {id(described):x}>"
    _held[key] = workload, described
    try:
        yield key
    finally:
        del _held[key]


def is_held(key: str) -> bool:
    return key in _held


def save(workload: DefinedWorkload, folder: Path) -> str:
    """Pickles the object as it is now, and returns a value of --workload for any process."""
    import cloudpickle

    described = _describe_object(workload)
    hashed = source_hash.of_bytes([repr(described).encode()])
    path = folder.expanduser().resolve() / f"{hashed}{_PICKLE}"
    import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as file:
            pickle.dump((_PICKLE_VERSION, described, import_path), file)
            cloudpickle.dump(workload, file)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    except Exception as error:
        raise InputError(
            f"The workload {described.name} cannot be sent to the processes of its trials "
            f"({error}). Put it in a file, and give that file's path."
        ) from None
    return str(path)


def _is_pickle(path: Path) -> bool:
    return path.suffix == _PICKLE


def _find_again(key: str) -> tuple[Path, str]:
    if _being_imported:
        raise InputError(
            f"{_being_imported[-1]} starts a run while it is being imported as a workload. Put "
            'that call under `if __name__ == "__main__":`.'
        )
    if (found := find(key)) is None:
        raise InputError(f"The workload's file {key} has gone. Put it back.")
    return found


def _read_pickle(path: Path, whole: bool = False) -> tuple[Description, Any]:
    remedy = "Give the result of define_workload to the Python API again."
    with explaining(f"Reading {path}", remedy), path.open("rb") as file:
        version, described, import_path = pickle.load(file)
        if version != _PICKLE_VERSION:
            raise ValueError(f"it has the format version {version}")
        if not whole:
            return described, None
        # Its functions may use modules that only the notebook's path leads to.
        sys.path.extend(entry for entry in import_path if entry not in sys.path)
        return described, pickle.load(file)


def _describe_object(workload: DefinedWorkload) -> Description:
    from algorithmic_efficiency.loading import inline_code

    parts = {field.name: getattr(workload, field.name) for field in dataclasses.fields(workload)}
    # The data has a hash of its own.
    parts["data"] = [type(given) for given in workload.data.values()]
    hashed = inline_code.examine(parts, __file__, is_workload=True).source_hash
    return workload.describe(workload.model_name.lower(), hashed)


def _imported_by(path: Path) -> set[str]:
    try:
        return {module.partition(".")[0] for module in sources.read(path).imports}
    except (OSError, SyntaxError, ValueError):
        # Importing the file will report this.
        return set()


def _import(path: Path, member: str) -> tuple[Description, DefinedWorkload]:
    from algorithmic_efficiency.defined import generators

    with explaining(f"Reading {path}"):
        source = path.read_bytes()
    hashed = source_hash.of_bytes([source])
    if unseeded := _UNSEEDED.search(source):
        _log.warning(
            "%s calls %s without a seed. If the data comes from that, no trial can be resumed.",
            *(path.name, unseeded[0].decode()),
        )
    module = sys.modules[MODULE + hashed] = types.ModuleType(MODULE + hashed)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        # Last, so that a file beside it cannot take the place of a library.
        sys.path.append(str(path.parent))
    _being_imported.append(path)
    try:
        with explaining(f"Importing {path.name}"):
            if "torch" in _imported_by(path):
                # Its generator can be seeded only once it is there.
                from algorithmic_efficiency.defined import pytorch_model  # noqa: F401
            # So data that is drawn from the global generators is the same in every process.
            with generators.seeded(0):
                exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    finally:
        _being_imported.pop()
    name, workload = _choose(path, vars(module), member)
    return workload.describe(name, hashed), workload


def _choose(path: Path, variables: dict[str, Any], member: str) -> tuple[str, DefinedWorkload]:
    found = {one: name for name, one in variables.items() if isinstance(one, DefinedWorkload)}
    if not found:
        raise InputError(
            f"{path} defines no workload. End it with `workload = api.define_workload(...)`, "
            "outside any function."
        )
    stem = re.sub(r"\W", "_", path.stem)
    by_name = {one.name or (stem if len(found) == 1 else name): one for one, name in found.items()}
    if member and member not in by_name:
        raise unknown_name(f"workload in {path}", member, by_name)
    if not member and len(found) > 1:
        raise InputError(
            f"{path} defines the workloads {', '.join(by_name)}. Choose one, as in "
            f"{path.name}:{next(iter(by_name))}."
        )
    name = member or next(iter(by_name))
    return name, by_name[name]


def _describe_apart(key: str) -> Description:
    with tempfile.TemporaryDirectory() as scratch:
        answer, output = Path(scratch, "answer"), Path(scratch, "output")
        with output.open("w") as file:
            status = subprocess.run(
                processes.python_command(write_description, key, str(answer)),
                # Trials may be running on the GPU, and JAX would claim most of its memory.
                env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                check=False,
            ).returncode
        if not answer.exists():
            raise InputError(
                f"Importing {key} ended its process with status {status}:\n{text.tail(output)}"
            )
        if isinstance(found := pickle.loads(answer.read_bytes()), str):
            raise InputError(found)
    return found


def write_description(key: str, answer: str) -> None:
    """The main function of the process that describes a file."""
    # As in a run.
    sys.path.append(str(Path.cwd()))
    try:
        definition(key)
        found: Description | str = description(key)
    except InputError as error:
        found = str(error)
    Path(answer).write_bytes(pickle.dumps(found))
    # Unloading a framework takes a while, and a thread of the file's must not keep this waiting.
    os._exit(0)
