"""What to check: the files, frameworks and hyperparameters that follow from a submission's path."""

import dataclasses
import re
from pathlib import Path

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.config.tools import CheckConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.rules.search_space import Point, SearchSpace

# Parts of an imported name that give the framework away.
_SIGNS = {
    "pytorch": {"torch", "pytorch", "pytorch_utils", "pytorch_training"},
    "jax": {"jax", "flax", "optax", "jax_sharding_utils", "jax_training"},
}
_TRAINS_WITH_JAX = {"jax.grad", "jax.value_and_grad", "jax.jit", "jax.pmap"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """A submission's file in one framework."""

    file: Path
    framework: str
    # None under self-tuning.
    space: SearchSpace | None

    @property
    def point(self) -> Point | None:
        """The point that a run of one trial takes."""
        return self.space.first_points(1)[0] if self.space else None


def find(config: CheckConfig) -> list[Target]:
    """Returns a target for each framework that the submission is written for."""
    return [
        Target(
            file=file,
            framework=framework,
            space=finding.find_search_space(
                file, config.tuning_ruleset, config.tuning_search_space
            ),
        )
        for framework, file in _files(config.submission_path, config.framework).items()
    ]


def _files(path: str, framework: str | None) -> dict[str, Path]:
    files, errors = {}, []
    for name in [framework] if framework else FRAMEWORKS:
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
        # A submission.py beside pytorch_submission.py, say, is no sign that JAX is supported.
        own = {name: file for name, file in files.items() if file.name.startswith(name)}
        return own or files
    return files


def _locate(path: str, framework: str) -> Path:
    file = finding.find_file(path, framework)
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
        lines = re.findall(r"^(?:import|from) (.*)", text.read_text(path, limit_mib=64), re.M)
        return frozenset(re.findall(r"[\w.]+", " ".join(lines)))
    except OSError:
        return frozenset()
    return source.imports | source.names
