"""A trial's rows, in its two CSV files, in TensorBoard and, if asked, in Weights & Biases."""

import logging
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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
        step: int,
        kept_rows: Mapping[str, int],
        reports: bool,
        own_rank: int | None,
    ) -> None:
        """Opens the logs in a trial's folder.

        Args:
            folder: The trial's folder.
            launch: How often the trial has been started before.
            step: The step after which a resumed trial continues.
            kept_rows: By file name, the rows that a resumed trial keeps. Later ones move aside.
            reports: Whether this rank writes the official files.
            own_rank: If given, the rows also go to a file of this rank's own.
        """
        self._folder = folder
        names = [FULL_LOG, EVALUATION_LOG] if reports else []
        names += [] if own_rank is None else [f"measurements_rank_{own_rank}.csv"]
        self._files = {name: CsvLog(folder / name) for name in names}
        self._of_all_rows = [file for name, file in self._files.items() if name != EVALUATION_LOG]
        for name, file in self._files.items():
            # Rows after the checkpoint are about to be made again.
            file.rewind(kept_rows.get(name, 0), folder / f"replaced_{launch}_{name}")
            if file.rows < kept_rows.get(name, 0):
                _log.warning("%s has fewer rows than when the checkpoint was made.", folder / name)
        self._events = EventWriter(folder, step if launch else None) if reports else None
        self._wandb_run: Any = None
        self._for_wandb: list[dict[str, Any]] = []
        self.latest_loss: float | None = None

    def start_wandb(self, group: str, name: str, config: Mapping[str, Any]) -> None:
        import wandb

        self._wandb_run = wandb.init(dir=self._folder, group=group, name=name, config=dict(config))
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


def _scalar(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"Cannot log {name!r}: it is not a single number ({error}).") from None
