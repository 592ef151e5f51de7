"""How far a trial has come: its steps, its time and its evaluations."""

import dataclasses
import math
from typing import Any, Self

from algorithmic_efficiency.results.summary import EndReason
from algorithmic_efficiency.rules import Budget, Goal

# A row of eval_measurements.csv.
Row = dict[str, Any]


@dataclasses.dataclass
class Totals:
    """The seconds on each of the clock's accounts."""

    submission: float = 0.0
    evaluation: float = 0.0
    logging: float = 0.0
    # The part of `submission` that was spent waiting for batches.
    input_wait: float = 0.0
    # The CPU time of all the process's threads during `submission`.
    submission_cpu: float = 0.0
    # The parts of `submission` for which the process was suspended, or waited for a free core.
    suspended: float = 0.0
    starved: float = 0.0
    # The CPU time of the submission's own threads during the other two accounts.
    off_clock_cpu: float = 0.0

    def take_worst_of(self, ranks: "list[Totals]") -> None:
        """What disturbs one rank disturbs the trial."""
        for name in ("suspended", "starved", "off_clock_cpu"):
            setattr(self, name, max(getattr(totals, name) for totals in ranks))

    @property
    def wall(self) -> float:
        return self.submission + self.evaluation + self.logging


@dataclasses.dataclass(kw_only=True)
class Progress:
    """Checkpoints store these fields by name, so none may be renamed."""

    # Calls of update_params.
    global_step: int = 0
    # What a budget in steps is charged: a step for every batch drawn, and at least one a call.
    counted_steps: int = 0
    # The examples drawn from the training stream.
    data_position: int = 0
    totals: Totals = dataclasses.field(default_factory=Totals)
    eval_results: list[tuple[int, Row]] = dataclasses.field(default_factory=list)
    validation_goal_reached: bool = False
    test_goal_reached: bool = False
    # prepare_for_eval has run, and its evaluation has not.
    evaluation_pending: bool = False
    # The submission has raised TrainingCompleteError.
    declared_complete: bool = False
    end_reason: EndReason | None = None

    @classmethod
    def from_checkpoint(cls, fields: dict[str, Any]) -> Self:
        others = {name: value for name, value in fields.items() if name != "totals"}
        return cls(**others, totals=Totals(**fields["totals"]))

    @property
    def rows(self) -> list[Row]:
        """The rows that the evaluation log should have."""
        return [row for _, row in self.eval_results]

    @property
    def last_row(self) -> Row:
        """The newest evaluation, or an empty row before the first."""
        return self.eval_results[-1][1] if self.eval_results else {}

    @property
    def has_diverged(self) -> bool:
        """Whether a validation metric of the newest evaluation is NaN or infinite."""
        values = (v for name, v in self.last_row.items() if name.startswith("validation/"))
        return not all(map(math.isfinite, values))

    def add_evaluation(self, metrics: dict[str, float], goal: Goal, launch: int) -> Row:
        """Notes the pending evaluation's result, and returns its row for the log."""
        row: Row = {
            **metrics,
            "score": self.totals.submission,
            "accumulated_submission_time": self.totals.submission,
            "accumulated_input_time": self.totals.input_wait,
            "accumulated_eval_time": self.totals.evaluation,
            "accumulated_logging_time": self.totals.logging,
            "total_duration": self.totals.wall,
            "global_step": self.global_step,
            "counted_steps": self.counted_steps,
            "preemption_count": launch,
        }
        self.eval_results.append((self.global_step, row))
        self.evaluation_pending = False
        self.validation_goal_reached |= goal.is_past_validation_target(metrics)
        self.test_goal_reached |= goal.is_past_test_target(metrics)
        return row

    def first_hit(self, goal: Goal, budget: Budget) -> Row | None:
        """Returns the first evaluation within the budget that met the validation target."""
        for _, row in self.eval_results:
            is_in_budget = budget.covers(row["score"], row["counted_steps"])
            if is_in_budget and goal.meets_target(row[f"validation/{goal.metric}"]):
                return row
        return None

    def best_validation_value(self, goal: Goal) -> float | None:
        values = (row[f"validation/{goal.metric}"] for _, row in self.eval_results)
        return max(filter(math.isfinite, values), key=lambda v: goal.sign * v, default=None)
