"""Finding a submission and its search space, without importing anything."""

import dataclasses
from pathlib import Path
from typing import Any, TypeAlias

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.loading.named import NamedOptimizer
from algorithmic_efficiency.rules.search_space import SearchSpace

SEARCH_SPACE_FILE = "tuning_search_space.json"

# Where a submission's functions come from.
Source: TypeAlias = Path | NamedOptimizer | InlineSubmission


def find_source(given: str | InlineSubmission, framework: str) -> Source:
    """Returns what --submission_path means. As a string, the result is again such a text."""
    if isinstance(given, InlineSubmission):
        return given
    if not Path(given).expanduser().exists() and (optimizer := NamedOptimizer.parse(given)):
        optimizer.check_home()
        return optimizer
    return find_file(given, framework)


def split_name(given: str | InlineSubmission) -> tuple[str | None, str | InlineSubmission]:
    """Returns the two sides of NAME=SUBMISSION, or None and the whole of anything else."""
    if isinstance(given, InlineSubmission):
        return None, given
    optimizer = NamedOptimizer.parse(given)
    if Path(optimizer.home if optimizer else given).expanduser().exists():
        return None, given
    name, _, rest = given.rpartition("=")
    return name or None, rest


def file_of(source: Source) -> Path | None:
    """Returns the file that is imported as the submission, if there is one."""
    home = source.home if isinstance(source, NamedOptimizer) else source
    return home if isinstance(home, Path) else None


def is_optimizer(source: Source) -> bool:
    """Returns whether it is only an optimizer, whose defaults are its constructor's."""
    if isinstance(source, InlineSubmission):
        return source.is_optimizer
    return isinstance(source, NamedOptimizer)


def for_other_processes(source: Source) -> Source:
    """Returns the source in a form that can be pickled, and that suits any working folder."""
    if isinstance(source, InlineSubmission):
        return source.for_other_processes()
    if isinstance(source, Path):
        return source.resolve()
    file = file_of(source)
    return dataclasses.replace(source, home=file.resolve()) if file else source


def find_file(text: str, framework: str) -> Path:
    """Returns the file that a path, a folder or a bundled name means."""
    path, bundled = Path(text).expanduser(), registry.algorithms()
    names = (f"{framework}_submission.py", "submission.py")
    # A folder of results may well be named after its algorithm.
    if text in bundled and not any((path / name).is_file() for name in names):
        path = bundled[text]
    if path.is_dir():
        for name in names:
            if (path / name).is_file():
                return path / name
        raise InputError(f"The folder {path} has no {' or '.join(names)}. Name the file itself.")
    if not path.is_file():
        choices = unknown_name("bundled algorithm", text, bundled)
        raise InputError(
            f"--submission_path is not a file or a folder. {choices} Or name an optimizer as "
            "MODULE:NAME, such as torch.optim:RAdam or optax:lion."
        )
    if path.suffix != ".py":
        raise InputError(f"--submission_path={text} is not a Python file. Name a .py file.")
    _check_framework(path, framework)
    return path


def _check_framework(path: Path, framework: str) -> None:
    source = sources.read(path)
    # A file that uses define_submission need not import its framework itself.
    used = source.imports | source.names
    defined_for = [f for f in FRAMEWORKS if f"algorithmic_efficiency.submissions.{f}" in used]
    imported = {module.partition(".")[0] for module in source.imports}
    written_for = defined_for or [f for f, (own, *_) in FRAMEWORKS.items() if own in imported]
    if written_for and framework not in written_for:
        raise wrong_framework(path, written_for[0], framework)


def wrong_framework(source: Source, own: str, given: str) -> InputError:
    return InputError(
        f"{source} is written for {own}, but --framework is {given}. "
        f"Pass --framework={own}, or name another submission."
    )


def name_of(source: Source) -> str:
    """Returns the submission's default name: its folder's, its file's, or MODULE.NAME."""
    if isinstance(source, InlineSubmission):
        return source.name
    if isinstance(source, NamedOptimizer):
        # Always with the module, so that the name stays if a namesake joins the study later.
        home = name_of(source.home) if isinstance(source.home, Path) else source.home
        return f"{home}.{source.name}"
    return source.resolve().parent.name if _stands_for_folder(source) else source.stem


def _stands_for_folder(file: Path) -> bool:
    return file.name in ("submission.py", *(f"{name}_submission.py" for name in FRAMEWORKS))


def find_search_space(
    source: Source,
    ruleset: str | None,
    given: Any = None,
    *,
    given_is_default: bool = False,
    has_overrides: bool = False,
) -> SearchSpace | None:
    """Returns the search space of a submission, or None if it is to tune itself.

    The space that is given comes first, and then the tuning_search_space.json beside the file.
    With neither, a named optimizer has one point: its defaults.

    Args:
        source: The submission.
        ruleset: "external", "self", or None for external tuning only if there is a space.
        given: --tuning_search_space: a path, or the list or dict that such a file holds.
        given_is_default: For a study, whose one flag serves several submissions. A folder with a
            submission and a search space then keeps its own.
        has_overrides: Whether --hparams gives values, which can stand in for a search space.
    """
    if ruleset == "self":
        if given:
            raise InputError(
                "--tuning_ruleset=self allows no search space. "
                "Drop --tuning_search_space, or pass --tuning_ruleset=external."
            )
        return None
    if (file := file_of(source)) and (beside := file.with_name(SEARCH_SPACE_FILE)).is_file():
        keeps_its_own = given_is_default and _stands_for_folder(file)
        if keeps_its_own or given in (None, ""):
            return SearchSpace.read(beside)
    if isinstance(given, list | dict):
        return SearchSpace(given, "--tuning_search_space")
    if given:
        return SearchSpace.read(Path(given).expanduser())
    if ruleset is None or has_overrides:
        return None
    if is_optimizer(source):
        return SearchSpace.of_defaults()
    raise InputError(
        f"{name_of(source)} has no search space, and external tuning needs one. Put a "
        f"{SEARCH_SPACE_FILE} beside its file, pass --tuning_search_space=FILE.json, or pass "
        "--tuning_ruleset=self."
    )
