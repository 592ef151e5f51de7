"""A trial's rows, in its two CSV files, in TensorBoard and, if asked, in Weights & Biases."""

import contextlib
import csv
import itertools
import logging
import math
import numbers
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import agreement
from algorithmic_efficiency.results.csv_log import CsvLog
from algorithmic_efficiency.results.layout import EVALUATION_LOG, FULL_LOG
from algorithmic_efficiency.results.tensorboard import EventWriter

_log = logging.getLogger(__name__)


class TrialLog:
    """Writes a trial's rows. Submissions see this object as `workload.metrics_logger`."""

    def __init__(
        self,
        folder: Path,
        *,
        launch: int,
        kept_rows: Mapping[str, int],
        evaluations: Sequence[Mapping[str, Any]],
        reports: bool,
        own_rank: int | None,
    ) -> None:
        """Opens the logs in a trial's folder.

        Args:
            folder: The trial's folder.
            launch: How often the trial has been started before.
            kept_rows: By file name, the rows that a resumed trial keeps. Later ones move aside.
            evaluations: Those in a resumed trial's checkpoint, which the log is made to match.
            reports: Whether this rank writes the official files.
            own_rank: If given, the rows also go to a file of this rank's own.
        """
        self._folder, self._launch = folder, launch
        names = [FULL_LOG, EVALUATION_LOG] if reports else []
        names += [] if own_rank is None else [f"measurements_rank_{own_rank}.csv"]
        self._files = {name: CsvLog(folder / name) for name in names}
        self._of_all_rows = [file for name, file in self._files.items() if name != EVALUATION_LOG]
        # Rows after the checkpoint are about to be made again.
        for name, file in self._files.items():
            if name == EVALUATION_LOG:
                self._rewind_evaluations(evaluations)
                continue
            file.rewind(kept_rows.get(name, 0), _replaced(folder, launch, name))
            if file.rows < kept_rows.get(name, 0):
                _log.warning("%s has fewer rows than when the checkpoint was made.", folder / name)
        self._events = EventWriter(folder, launch) if reports else None
        if self._events is not None:
            self._events.rewind(self._files[FULL_LOG].rows, _numbers_in(self._files[FULL_LOG]))
        self._wandb_run: Any = None
        self._for_wandb: list[dict[str, Any]] = []
        self.latest_loss: float | None = None

    def _rewind_evaluations(self, rows: Sequence[Mapping[str, Any]]) -> None:
        path = self._folder / EVALUATION_LOG
        found = path.read_bytes() if path.exists() else b""
        # Whatever cannot be read here fails the comparison below.
        with contextlib.suppress(InputError, csv.Error):
            overflow = _replaced(self._folder, self._launch, EVALUATION_LOG)
            self._files[EVALUATION_LOG].rewind(len(rows), overflow)
        if self._files[EVALUATION_LOG].rows != len(rows) or not agreement.holds_rows(path, rows):
            log = restore_evaluations(self._folder, rows, found, self._launch)
            self._files[EVALUATION_LOG] = log

    def start_wandb(self, run_id: str, group: str, name: str, config: Mapping[str, Any]) -> None:
        import wandb

        self._wandb_run = wandb.init(
            dir=self._folder,
            id=run_id,
            group=group,
            name=name,
            config=dict(config),
            # Not "must": the earlier launches may have ended before the server heard of them.
            resume="allow" if self._launch else None,
            # Each launch has flags and metadata of its own.
            allow_val_change=True,
        )
        self._wandb_run.define_metric("*", step_metric="global_step")

    def append_scalar_metrics(
        self,
        metrics: Mapping[str, Any],
        global_step: int,
        preemption_count: int | None = None,
        is_eval: bool = False,
    ) -> None:
        # `is_eval` changes nothing: the file that is scored holds only the harness's evaluations.
        row = {str(name): _scalar(name, value) for name, value in metrics.items()}
        row["global_step"] = step = int(global_step)
        if preemption_count is not None:
            row["preemption_count"] = preemption_count
        for file in self._of_all_rows:
            file.append(row)
        numeric = {name: value for name, value in row.items() if isinstance(value, int | float)}
        if self._events is not None:
            self._events.scalars(step, numeric)
        self.latest_loss = numeric.get("loss", numeric.get("train/loss", self.latest_loss))
        if self._wandb_run is not None:
            self._for_wandb.append(row)

    def append_evaluation(self, row: Mapping[str, Any]) -> None:
        if EVALUATION_LOG in self._files:
            self._files[EVALUATION_LOG].append(row)
        self.append_scalar_metrics(row, row["global_step"])
        self._send_to_wandb()

    def sync(self) -> dict[str, int]:
        """Puts the rows safely on disk, and returns how many each file has."""
        for file in self._files.values():
            file.sync()
        return {name: file.rows for name, file in self._files.items()}

    def close(self, failed: bool) -> None:
        for file in self._files.values():
            file.close()
        if self._events is not None:
            self._events.close()
        if self._wandb_run is not None:
            self._send_to_wandb()
            self._wandb_run.finish(exit_code=int(failed))

    def _send_to_wandb(self) -> None:
        # Only off the submission's clock: wandb takes far longer for a row than the files do.
        for row in self._for_wandb:
            self._wandb_run.log(row)
        self._for_wandb.clear()


def restore_evaluations(
    folder: Path, rows: Sequence[Mapping[str, Any]], found: bytes, launch: int
) -> CsvLog:
    """Writes a checkpoint's `rows` as the evaluation log, and keeps what was `found` beside it."""
    path, kept = folder / EVALUATION_LOG, ""
    if found:
        names = (folder / f"damaged_{n}_{EVALUATION_LOG}" for n in itertools.count(launch))
        backup = next(name for name in names if not name.exists())
        backup.write_bytes(found)
        kept = f" What it held is now in {backup.name}."
    log = CsvLog(path)
    log.replace(rows)
    _log.warning(
        "%s disagreed with the checkpoint, and has been restored from its %d evaluation(s).%s",
        *(path, len(rows), kept),
    )
    return log


def choose_wandb_id(folder: Path) -> str:
    """Returns the id for a trial whose summary has none.

    Release 0.1 recorded none, but wandb's own folders end in the id of their run.
    """
    if earlier := sorted(folder.glob("wandb/*run-*/run-*.wandb")):
        return earlier[-1].stem.removeprefix("run-")
    return os.environ.get("WANDB_RUN_ID") or secrets.token_hex(8)


def _replaced(folder: Path, launch: int, name: str) -> Path:
    return folder / f"replaced_{launch}_{name}"


def _numbers_in(file: CsvLog) -> Iterator[tuple[int, dict[str, float]]]:
    """Yields each row's step, and its cells that hold a number."""
    for row in file.read_rows():
        values = {}
        for name, cell in row.items():
            with contextlib.suppress(ValueError):
                values[name] = float(cell)
        if (step := values.get("global_step", math.nan)).is_integer():
            yield int(step), values


def _scalar(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"Cannot log {name!r}: it is not a single number ({error}).") from None
