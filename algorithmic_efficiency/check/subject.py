"""From a path alone to the files, frameworks and ruleset to check."""

import dataclasses
import re
from pathlib import Path

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry, submission
from algorithmic_efficiency.rules import search_space

# Parts of an imported name that give the framework away.
_SIGNS = {
    "pytorch": {"torch", "pytorch", "pytorch_utils", "pytorch_training"},
    "jax": {"jax", "flax", "optax", "jax_sharding_utils", "jax_training"},
}
_TRAINS_WITH_JAX = {"jax.grad", "jax.value_and_grad", "jax.jit", "jax.pmap"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subject:
    file: Path
    framework: str
    # Both are None under self-tuning. The point is the one that a run of one trial takes.
    space: Path | None
    point: search_space.Point | None


def find(path: str, framework: str | None, ruleset: str | None, space: str | None) -> list[Subject]:
    """One for each framework."""
    if ruleset == "self" and space:
        raise InputError("--tuning_ruleset=self allows no search space. Drop one of the two flags.")
    subjects = []
    for name, file in _files(path, framework).items():
        beside = file.with_name(submission.SEARCH_SPACE_FILE)
        chosen = Path(space).expanduser() if space else beside if beside.is_file() else None
        if ruleset == "external" and chosen is None:
            raise InputError(
                f"--tuning_ruleset=external needs a search space, and there is no {beside}. "
                "Pass --tuning_search_space=FILE.json, or --tuning_ruleset=self."
            )
        chosen = None if ruleset == "self" else chosen
        point = search_space.read_points(chosen, 1)[0] if chosen else None
        subjects.append(Subject(file=file, framework=name, space=chosen, point=point))
    return subjects


def _files(path: str, framework: str | None) -> dict[str, Path]:
    files, errors = {}, []
    for name in [framework] if framework else registry.FRAMEWORKS:
        try:
            files[name] = _locate(path, name)
        except InputError as error:
            errors.append(error)
        except (SyntaxError, ValueError):
            # Importing the file will report this, as a finding.
            files[name] = Path(path).expanduser()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not files:
        raise errors[0]
    first, *others = files.values()
    if others == [first]:
        return {_framework_of(first): first}
    if others:
        # Of the two, one may be a submission.py that the other framework has only fallen back on.
        own = {name: file for name, file in files.items() if file.name.startswith(name)}
        return own or files
    return files


def _locate(path: str, framework: str) -> Path:
    file = submission.locate(path, framework)[0]
    # A file that uses define_submission need not import its framework itself.
    names = _names(file)
    defined_for = [f for f in _SIGNS if f"algorithmic_efficiency.submissions.{f}" in names]
    if defined_for and framework not in defined_for:
        raise InputError(
            f"{file} is written for {defined_for[0]}, but --framework is {framework}. "
            "Drop the flag, or name another file."
        )
    return file


def _framework_of(file: Path) -> str:
    # The file may only pass on the functions of its neighbours.
    for files in ([file], sorted(file.parent.glob("*.py"))):
        names = {name for path in files for name in _names(path)}
        parts = {part for name in names for part in name.split(".")}
        match [name for name, signs in _SIGNS.items() if signs & parts]:
            case [only]:
                return only
            case [_, _] if not names & _TRAINS_WITH_JAX:
                # Some PyTorch submissions take their schedule from optax.
                return "pytorch"
            case [_, _]:
                break
    raise InputError(
        f"The imports of {file} do not tell its framework. "
        "Pass --framework=pytorch or --framework=jax."
    )


def _names(path: Path) -> frozenset[str]:
    try:
        source = sources.read(path)
    except (SyntaxError, ValueError):
        lines = re.findall(r"^(?:import|from) (.*)", path.read_text(errors="replace"), re.M)
        return frozenset(re.findall(r"[\w.]+", " ".join(lines)))
    except OSError:
        return frozenset()
    return source.imports | source.names
