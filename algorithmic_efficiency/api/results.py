"""A folder of results as pandas DataFrames."""

import functools
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results import layout, trial_folders

if TYPE_CHECKING:
    import pandas as pd

    from algorithmic_efficiency.results.stored_trial import Columns, StoredTrial

_log = logging.getLogger(__name__)

_IDENTIFYING = ("submission", "study", "workload", "framework", "trial", "seed", "rng_seed")
_OUTCOME = ("status", "error", "time_to_target_s", "steps_to_target")
_TIMES = ("submission_s", "submission_cpu_s", "init_optimizer_state_s")
_COUNTS = ("global_step", "counted_steps", "preemption_count", "num_examples")
_WARNINGS_SHOWN = 10


class Results:
    """The trials in a folder, as three DataFrames. `load_results` has an example.

    Each table has the columns `submission`, `study`, `workload`, `framework`, `trial`, `seed` (the
    trial's own), `rng_seed` (the run's base seed), `folder`, and each hyperparameter by its name.
    Where a table has another column of that name, the hyperparameter is `hyperparameters/NAME`. A
    logged column with one of the names above is `logged/NAME`. A sweep's trials also have `steps`,
    `batch_size`, and their value on each axis.

    The tables show the folder as it was when it was loaded. Load it again to see later changes.

    Attributes:
        directory: The folder that was loaded.
    """

    def __init__(self, directory: Path, trials: Sequence["StoredTrial"]) -> None:
        self.directory = directory
        self._trials = trials

    @classmethod
    def of_trials(
        cls, directory: str | os.PathLike[str], folders: Iterable[str | os.PathLike[str]]
    ) -> Self:
        """Returns the results of only some trials.

        Args:
            directory: The folder that holds them. A submission is named by its path inside it.
            folders: The trials' folders, each absolute or relative to the working directory.
        """
        from algorithmic_efficiency.results import stored_trial

        root = _absolute(directory)
        trials = [stored_trial.read(_absolute(folder), root) for folder in folders]
        _warn([f"{trial.folder}: {remark}" for trial in trials for remark in trial.remarks])
        return cls(root, trials)

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with how it ended and the columns of its last evaluation.

        `time_to_target_s` and `steps_to_target` are missing unless the target was reached. The
        official harness records neither them nor a `status`. For its logs they follow from the
        scorer's rules, and are missing where the benchmark versions that fit would disagree.

        `submission_s` is all the time on the clock, `submission_cpu_s` the CPU time used during
        it, and `init_optimizer_state_s` the time in that function, which is not on the clock.
        `optimizer_state_bytes`, `peak_memory_bytes` and `optimizer_share` are NaN where unknown.
        """
        import pandas as pd

        last = [{name: column[-1:] for name, column in t.evaluations.items()} for t in self._trials]
        evaluated = [i for i, columns in enumerate(last) if columns]
        measured = _stacked(last).set_axis(evaluated).reindex(range(len(last)))
        outcomes = pd.DataFrame(self._outcomes, columns=_OUTCOME)
        outcomes = outcomes.astype({"time_to_target_s": float, "steps_to_target": "Int64"})
        from algorithmic_efficiency.results.summary import COSTS

        spent = pd.DataFrame(map(_spent, self._trials), columns=_TIMES + COSTS, dtype=float)
        return self._joined(range(len(last)), measured, outcomes, spent)

    @functools.cached_property
    def evaluations(self) -> "pd.DataFrame":
        """A row for each evaluation. As in the logs, `score` is the training time in seconds."""
        return self._rows_with_trials([trial.evaluations for trial in self._trials])

    @functools.cached_property
    def steps(self) -> "pd.DataFrame":
        """The rows that submissions logged while training, such as `loss` at a `global_step`.

        Those of `diagnostics_every` are here too, in columns that start with `diagnostics/`.
        They are read on first use, which raises InputError if a log has been rewritten since the
        results were loaded.
        """
        logs, warnings = [], []
        for trial in self._trials:
            columns, remarks = trial.read_steps()
            logs.append(columns)
            warnings += [f"{trial.folder / layout.FULL_LOG}: {remark}" for remark in remarks]
        _warn(warnings)
        return self._rows_with_trials(logs)

    def __repr__(self) -> str:
        statuses = Counter(status or "unknown" for status, *_ in self._outcomes)
        facts = {
            "trials": [f"{count} {status}" for status, count in statuses.most_common()],
            "submissions": list(dict.fromkeys(trial.submission for trial in self._trials)),
            "workloads": list(dict.fromkeys(str(trial.workload) for trial in self._trials)),
            "DataFrames": [".trials", ".evaluations", ".steps"],
        }
        lines = [f"  {name}: {', '.join(items) or 'none'}" for name, items in facts.items()]
        return "\n".join(map(terminal.plain, [f"Results in {self.directory}", *lines]))

    @functools.cached_property
    def _outcomes(self) -> list[tuple[Any, ...]]:
        """The values of `_OUTCOME` for each trial."""
        derived = _outcomes_by_the_rules([t for t in self._trials if not _final_summary(t)])
        outcomes = []
        for trial in self._trials:
            summary, record = _final_summary(trial), trial.side_files.record
            recorded = None, summary.get("time_to_target_s"), summary.get("steps_to_target")
            status, *costs = derived.get(trial, recorded)
            status, error = record.status or status, record.error
            if (status, record.end_reason) == ("missed", "hung"):
                status, error = "failed", f"hung after step {summary.get('global_step')}"
            outcomes.append(
                ("failed" if status in ("killed", "refused") else status, error, *costs)
            )
        return outcomes

    def _rows_with_trials(self, logs: list["Columns"]) -> "pd.DataFrame":
        positions = [i for i, log in enumerate(logs) for _ in next(iter(log.values()), ())]
        return self._joined(positions, _stacked(logs))

    def _joined(
        self, positions: Sequence[int], measured: "pd.DataFrame", *more: "pd.DataFrame"
    ) -> "pd.DataFrame":
        """Returns each row of `measured` beside the columns of the trial at its position."""
        import pandas as pd

        rows = [
            (t.submission, t.study, t.workload, t.framework, t.number, t.seed, t.rng_seed)
            for t in self._trials
        ]
        # Through objects, because a float cannot hold every seed.
        identifying = pd.DataFrame(rows, columns=_IDENTIFYING, dtype=object)
        identifying = identifying.astype(dict.fromkeys(("trial", "seed", "rng_seed"), "Int64"))
        folders = pd.DataFrame({"folder": [str(trial.folder) for trial in self._trials]})
        reserved = [*_IDENTIFYING, "folder", *(name for table in more for name in table)]
        measured = _renamed(measured, reserved, "logged/")
        settings = pd.DataFrame([t.settings for t in self._trials], index=folders.index)
        settings = _renamed(settings, [*reserved, *measured], "hyperparameters/")
        by_trial = pd.concat([identifying.infer_objects(), *more, folders, settings], axis=1)
        return pd.concat([by_trial.take(list(positions)).reset_index(drop=True), measured], axis=1)


def load_results(directory: str | os.PathLike[str]) -> Results:
    """Reads every trial in a folder, whether this harness or the official one wrote it.

    Trials that failed, are still running or were never evaluated are included. So are those of a
    study that crashed before they had a folder. Files that are cut off or otherwise irregular, and
    logs that disagree with their summary, are named in logged warnings.

    Args:
        directory: An experiment's folder, or that of a submission, study, workload or trial in it.

    Raises:
        InputError: If the folder holds no trial, or a log that could be misread.

    Example:
        >>> from pathlib import Path
        >>> from algorithmic_efficiency import api
        >>> trial = Path("logs/adamw/study_0/mnist_jax/trial_1")
        >>> trial.mkdir(parents=True)
        >>> log = "global_step,score,validation/accuracy\\n100,9.5,0.91\\n200,19.0,0.98\\n"
        >>> _ = (trial / "eval_measurements.csv").write_text(log)
        >>> _ = (trial / "hparams.json").write_text('{"learning_rate": 0.001}')
        >>> results = api.load_results("logs")
        >>> results.trials[["submission", "status", "steps_to_target"]]
          submission   status  steps_to_target
        0      adamw  reached              200
        >>> results.evaluations[["learning_rate", "global_step", "validation/accuracy"]]
           learning_rate  global_step  validation/accuracy
        0          0.001          100                 0.91
        1          0.001          200                 0.98
    """
    root = _absolute(directory)
    if not os.path.isdir(root):  # noqa: PTH112  Path.is_dir raises for a name that is too long.
        raise InputError(
            f"{directory} is not a folder. Name a folder of results; unpack an archive first."
        )
    found = sorted(set(trial_folders.find_all(root)), key=_in_natural_order)
    numbered = [folder for folder in found if layout.TRIAL_FOLDER.fullmatch(folder.name)]
    folders = [
        folder for folder in numbered if layout.WORKLOAD_FOLDER.fullmatch(folder.parent.name)
    ]
    # A trial or a workload's folder that was copied under another name is read when it is named.
    folders = folders or [f for f in found if f == root or (f.parent == root and f in numbered)]
    expected = "<workload>_<framework>/trial_<j>"
    if not folders:
        raise InputError(f"{root} holds no trial. Expected folders named {expected} inside it.")
    _warn([f"{f} is not named {expected}, and was left out" for f in sorted({*found} - {*folders})])
    return Results.of_trials(root, folders)


def _in_natural_order(folder: Path) -> list[Any]:
    return list(map(trial_folders.natural_order, folder.parts))


def _final_summary(trial: "StoredTrial") -> dict[str, Any]:
    """Returns the summary, or {} if it was written at the start of a launch that never ended."""
    summary = trial.side_files.summary
    return {} if summary.get("status") == "running" else summary


def _spent(trial: "StoredTrial") -> list[float | None]:
    """Returns the values of `_TIMES` and `COSTS`. Only one is known from the trial's start."""
    from algorithmic_efficiency.results.summary import COSTS

    at_start = {"init_optimizer_state_s": trial.side_files.summary.get("init_optimizer_state_s")}
    values = map((at_start | _final_summary(trial)).get, _TIMES + COSTS)
    return [value if isinstance(value, int | float) else None for value in values]


def _absolute(path: str | os.PathLike[str]) -> Path:
    return trial_folders.as_named(Path(os.path.expanduser(path)))  # noqa: PTH111


def _warn(messages: list[str]) -> None:
    for message in messages[:_WARNINGS_SHOWN]:
        _log.warning("%s.", terminal.plain(message))
    if messages[_WARNINGS_SHOWN:]:
        _log.warning("There are %d more such warnings.", len(messages) - _WARNINGS_SHOWN)


def _stacked(logs: list["Columns"]) -> "pd.DataFrame":
    """Returns the rows of all the logs. A column that a log lacks is NaN in its rows."""
    import numpy as np
    import pandas as pd

    sized = [(log, len(next(iter(log.values())))) for log in logs if log]
    columns = {}
    for name in dict.fromkeys(name for log in logs for name in log):
        column = np.concatenate(
            [log[name] if name in log else np.full(n, np.nan) for log, n in sized]
        )
        is_count = name.rpartition("/")[2] in _COUNTS and column.dtype == float
        is_whole = is_count and np.isfinite(column).all() and not (column % 1).any()
        columns[name] = column.astype(np.int64) if is_whole else column
    return pd.DataFrame(columns)


def _renamed(table: "pd.DataFrame", taken: Collection[str], prefix: str) -> "pd.DataFrame":
    """Returns the table with `prefix` before each column's name that is already taken."""
    names = {}
    for name in set(table).intersection(taken):
        names[name] = prefix + name
        while names[name] in taken or names[name] in table:
            names[name] = prefix + names[name]
    return table.rename(columns=names)


def _outcomes_by_the_rules(trials: list["StoredTrial"]) -> dict["StoredTrial", tuple[Any, ...]]:
    """Returns the status, seconds and steps of the trials whose logs leave no doubt about them."""
    from algorithmic_efficiency.results.eval_log import EvalLog
    from algorithmic_efficiency.scoring import benchmark
    from algorithmic_efficiency.scoring.trials import Trial

    stored_by_trial = {}
    for stored in trials:
        if stored.metric and (log := EvalLog.of_columns(stored.evaluations, stored.metric)):
            trial = Trial(
                submission=stored.submission,
                study=layout.study_name(stored.study),
                workload=stored.workload or "",
                framework=stored.framework or "",
                name=stored.folder.name,
                log=log,
                record=stored.side_files.record,
                hyperparameters=stored.hyperparameters,
            )
            stored_by_trial[trial] = stored
    return {
        stored_by_trial[trial]: (
            ("unfinished" if outcome.is_unfinished else "missed", None, None)
            if outcome.reached_row is None
            else ("reached", outcome.cost("seconds"), outcome.cost("steps"))
        )
        for trial, outcome in benchmark.certain_outcomes(list(stored_by_trial)).items()
    }
