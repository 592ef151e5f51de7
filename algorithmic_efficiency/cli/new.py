"""`algoeff new`: writes a submission to start from, and its search space, or a workload."""

import os
import shlex
from pathlib import Path

from algorithmic_efficiency.cli.new_templates import SEARCH_SPACE, SUBMISSIONS
from algorithmic_efficiency.cli.new_workloads import WORKLOADS
from algorithmic_efficiency.config.tools import NewConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading.finding import SEARCH_SPACE_FILE


def write_submission(config: NewConfig) -> None:
    """Writes the two files, and prints commands to try them with."""
    # Unlike Path.expanduser, this takes ~name for a folder's name if there is no such user.
    given = Path(os.path.expanduser(config.submission_path))  # noqa: PTH111
    file = given if given.suffix == ".py" else given / "submission.py"
    space = file.with_name(SEARCH_SPACE_FILE)
    _write_all(
        {file: SUBMISSIONS[config.framework], space: SEARCH_SPACE}, "folder with --submission_path"
    )

    run = ["algoeff", "run", f"--submission_path={file}", f"--framework={config.framework}"]
    run += ["--workload=mnist_mini", "--experiment_dir=runs", "--append_timestamp"]
    alone = ["--experiment_name=self_tuning", "--tuning_ruleset=self"]
    tuned = ["--experiment_name=search", "--num_tuning_trials=5"]
    print(f"Wrote {file} and {space}.\n")
    print(f"Train with its defaults:\n  {shlex.join(run + alone)}\n")
    print(f"Or try five points of the search space:\n  {shlex.join(run + tuned)}")


def write_workload(config: NewConfig) -> None:
    """Writes the file, and prints a command to try it with."""
    file = Path(os.path.expanduser(config.workload or ""))  # noqa: PTH111
    _write_all({file: WORKLOADS[config.framework]}, "file with --workload")
    run = [
        "algoeff",
        "run",
        f"--workload={file}",
        "--submission_path=adamw",
        "--tuning_ruleset=self",
    ]
    run += ["--experiment_dir=runs", "--experiment_name=adamw", "--append_timestamp"]
    print(f"Wrote {file}. Train it, and then put in your own model and data:\n  {shlex.join(run)}")


def _write_all(contents: dict[Path, str], other: str) -> None:
    """Writes every file, or none. `other` completes the remedy "Name a new ..."."""
    written: list[Path] = []
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(content)
    except OSError as error:
        for path in written:
            path.unlink()
        exists = isinstance(error, FileExistsError)
        problem = "already exists" if exists else f"cannot be written ({error.strerror})"
        raise InputError(f"{error.filename or path} {problem}. Name a new {other}.") from None
