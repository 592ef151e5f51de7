"""Finding a submission's file and its search space, without importing anything."""

from pathlib import Path
from typing import Any, TypeAlias

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.rules.search_space import SearchSpace

SEARCH_SPACE_FILE = "tuning_search_space.json"

# Where a submission's functions come from.
Source: TypeAlias = Path | InlineSubmission


def find_file(text: str, framework: str) -> Path:
    """Returns the file that --submission_path means: a file, a folder or a bundled name."""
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
        raise InputError(f"--submission_path is not a file or a folder. {choices}")
    if path.suffix != ".py":
        raise InputError(f"--submission_path={text} is not a Python file. Name a .py file.")
    _check_framework(path, framework)
    return path


def _check_framework(path: Path, framework: str) -> None:
    imported = {module.partition(".")[0] for module in sources.read(path).imports}
    written_for = [name for name, (own, *_) in FRAMEWORKS.items() if own in imported]
    if written_for and framework not in written_for:
        raise InputError(
            f"{path} is written for {written_for[0]}, but --framework is {framework}. "
            f"Pass --framework={written_for[0]}, or name another file."
        )


def name_of(source: Source) -> str:
    """Returns the submission's default name: its folder's or its file's."""
    if isinstance(source, InlineSubmission):
        return source.name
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
    if isinstance(source, Path) and (beside := source.with_name(SEARCH_SPACE_FILE)).is_file():
        keeps_its_own = given_is_default and _stands_for_folder(source)
        if keeps_its_own or given in (None, ""):
            return SearchSpace.read(beside)
    if isinstance(given, list | dict):
        return SearchSpace(given, "--tuning_search_space")
    if given:
        return SearchSpace.read(Path(given).expanduser())
    if ruleset is None or has_overrides:
        return None
    raise InputError(
        f"{name_of(source)} has no search space, and external tuning needs one. Put a "
        f"{SEARCH_SPACE_FILE} beside its file, pass --tuning_search_space=FILE.json, or pass "
        "--tuning_ruleset=self."
    )
