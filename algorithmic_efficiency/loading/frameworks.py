"""Telling which framework submissions are written for, without importing them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text
from algorithmic_efficiency.loading import finding, named, registry
from algorithmic_efficiency.loading.finding import Source
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.loading.named import NamedOptimizer

_PASS_THE_FLAG = "Pass --framework=pytorch or --framework=jax."
# Parts of an imported name that give the framework away.
_SIGNS = {
    "pytorch": {"torch", "pytorch", "pytorch_utils", "pytorch_training", "pytorch_submission"},
    "jax": {"jax", "flax", "optax", "jax_sharding_utils", "jax_training", "jax_submission"},
}
_TRAINS_WITH_JAX = {"jax.grad", "jax.value_and_grad", "jax.jit", "jax.pmap"}
_IMPORT = re.compile(rb"^[ \t]*(?:import|from) +(\w+)", re.MULTILINE)


def choose(
    flag: str, submissions: Sequence[str | InlineSubmission], workloads: Sequence[str] = ()
) -> str:
    """Returns the framework to train in, and raises InputError if there is no single one.

    Args:
        flag: --framework. With "auto", any submission or workload that has only one settles it.
        submissions: Each as --submission_path takes it, or a submission without a file.
        workloads: Each as --workload takes it.
    """
    if flag != "auto":
        for given in submissions:
            if isinstance(given, str) and NamedOptimizer.parse(given):
                sources_by_framework(given, flag)
        return flag
    settled_by: dict[str, str] = {}
    for given in submissions:
        if len(own := sources_by_framework(given)) == 1:
            settled_by.setdefault(next(iter(own)), str(given))
    if len(settled_by) > 1:
        sides = " and ".join(f"{given} for {name}" for name, given in settled_by.items())
        raise InputError(
            f"The submissions are written for different frameworks: {sides}. All train in one, so "
            "give each framework an --experiment_dir of its own."
        )
    for workload in workloads:
        if len(names := registry.workload_frameworks(workload)) == 1:
            settled_by.setdefault(names[0], f"the workload {workload}")
    if len(settled_by) > 1:
        sides = ", and ".join(f"{given} for {name}" for name, given in settled_by.items())
        raise InputError(f"These are written for different frameworks: {sides}. Change one.")
    if not settled_by:
        raise InputError(
            f"Missing --framework, which does not follow from {', '.join(map(str, submissions))}. "
            + _PASS_THE_FLAG
        )
    return next(iter(settled_by))


def sources_by_framework(
    given: str | InlineSubmission, only: str | None = None
) -> dict[str, Source]:
    """Returns the submission's source in each framework that it may be written for.

    One that does not tell has the same source in both. With `only`, no other framework is tried.
    """
    found: dict[str, Source] = {}
    errors = []
    for name in [only] if only else FRAMEWORKS:
        try:
            found[name] = finding.find_source(given, name)
        except InputError as error:
            errors.append(error)
        except (SyntaxError, ValueError):
            # Importing the file will report this.
            found[name] = Path(str(given)).expanduser()
        except OSError as error:
            raise InputError(f"Cannot read {given}: {error.strerror}.") from None
    if not found:
        raise errors[0]
    first, *others = found.values()
    if isinstance(first, NamedOptimizer) or others == [first]:
        own = _framework_of(first)
        if own and only and own != only:
            raise finding.wrong_framework(first, own, only)
        return {own: first} if own else found
    # A submission.py beside pytorch_submission.py, say, is no sign that JAX is supported.
    return {n: file for n, file in found.items() if Path(str(file)).name.startswith(n)} or found


def _framework_of(source: Source) -> str | None:
    if isinstance(source, InlineSubmission):
        homes = {getattr(one, "__module__", None) or "" for one in source.functions().values()}
        signs = _signs_in(homes) or _signs_in(source.code.modules | source.code.imports)
        return signs[0] if len(signs) == 1 else None
    if isinstance(source, Path):
        return _framework_of_file(source)
    if isinstance(source.home, Path):
        imported = {name.partition(".")[0] for name in _names(source.home)}
        signs = _signs_in(imported)
        # The file may import only a package of optimizers, or its own neighbours.
        return signs[0] if len(signs) == 1 else None if signs else _framework_of_file(source.home)
    for modules in _imports_around(source.home, source.name):
        if signs := _signs_in(modules):
            return signs[0] if len(signs) == 1 else None
    return None


def _framework_of_file(file: Path) -> str | None:
    # The file may only pass on the functions of its neighbours.
    for files in ([file], sorted(file.parent.glob("*.py"))):
        names = {name for path in files for name in _names(path)}
        match _signs_in(names):
            case [only]:
                return only
            case [_, _] if files == [file] and not names & _TRAINS_WITH_JAX:
                # Some PyTorch submissions take their schedule from optax.
                return "pytorch"
            case [_, _]:
                break
    return None


def _imports_around(module: str, name: str) -> Iterator[set[str]]:
    """Yields ever wider sets of top-level modules: those of `name`'s file, then its package's."""
    yield {module.partition(".")[0]}
    spec = named.find_module(module)
    folders = map(Path, spec.submodule_search_locations or ())
    files = [file for folder in folders for file in folder.rglob("*.py")]
    contents = [file.read_bytes() for file in files or [Path(spec.origin or "")] if file.is_file()]
    definition = re.compile(rb"^(?:class|def) +%b\b" % name.encode(), re.MULTILINE)
    for chosen in (filter(definition.search, contents), contents):
        yield {found.decode() for content in chosen for found in _IMPORT.findall(content)}


def _signs_in(names: Iterable[str]) -> list[str]:
    parts = {part for name in names for part in name.split(".")}
    return [framework for framework, signs in _SIGNS.items() if signs & parts]


def _names(path: Path) -> frozenset[str]:
    try:
        source = sources.read(path)
    except (SyntaxError, ValueError):
        lines = re.findall(r"^(?:import|from) (.*)", text.read_text(path, limit_mib=64), re.M)
        return frozenset(re.findall(r"[\w.]+", " ".join(lines)))
    except OSError:
        return frozenset()
    return source.imports | source.names
