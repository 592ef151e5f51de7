"""What a trial must reach, and the budget that it has for that.

The runner, the scorer and calibration all decide "reached" and "within the budget" here.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# Unless a goal says which way is better, the last word of its metric's name does.
FALLING = ("loss", "error", "wer", "ppl")
RISING = ("accuracy", "precision", "score", "ssim", "bleu")


def higher_is_better(metric: str) -> bool:
    """Returns the direction that the metric's name implies."""
    return metric.rpartition("_")[2] not in FALLING


class Budget(NamedTuple):
    """The most that one trial may spend. A limit that does not apply is infinite."""

    seconds: float = math.inf
    steps: float = math.inf

    @property
    def counts_steps(self) -> bool:
        return self.steps != math.inf

    def scaled(self, factor: float) -> "Budget":
        """Returns the budget multiplied by `factor`, with the steps rounded down."""
        steps = int(self.steps * factor) if self.counts_steps else math.inf
        return Budget(self.seconds * factor, steps)

    def covers(self, seconds: float, steps: float) -> bool:
        """Returns whether an evaluation at this cost can score. Exactly at the limit, it can.

        A cost that is unknown, and so NaN, breaks no limit.
        """
        return not (seconds > self.seconds or steps > self.steps)

    def is_spent(self, seconds: float, steps: float) -> bool:
        """Returns whether nothing is left for another step."""
        return seconds >= self.seconds or steps >= self.steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class Goal:
    """A workload's target, with its budget and evaluation period under external tuning.

    Args:
        metric: The name of the validation metric, such as "accuracy".
        validation_target: The value to reach. With None, trials train for the whole budget.
        test_target: If given, a trial goes on until it has reached this value on the test split
            too. It never affects the score.
        budget_s: The budget in seconds.
        eval_period_s: The seconds between evaluations.
        step_hint: About how many steps the baseline takes within the budget. Submissions fit their
            learning-rate schedule to it.
        budget_steps: If given, this is the budget, and `budget_s` is only a nominal figure for
            submissions that read it. `goal_in_steps` sets both.
        eval_period_steps: If given, this replaces `eval_period_s` in the same way.
        better: "higher" or "lower", for a metric whose name does not imply its direction.

    Example:
        >>> goal = Goal(
        ...     metric="loss", validation_target=0.5, budget_s=600, eval_period_s=30, step_hint=9000
        ... )
        >>> goal.meets_target(0.49), goal.budget.covers(seconds=601, steps=8000)
        (True, False)
    """

    metric: str
    validation_target: float | None
    test_target: float | None = None
    budget_s: float
    eval_period_s: float
    step_hint: int
    budget_steps: int | None = None
    eval_period_steps: int | None = None
    better: Literal["higher", "lower"] | None = None

    @property
    def higher_is_better(self) -> bool:
        return self.better == "higher" if self.better else higher_is_better(self.metric)

    @property
    def sign(self) -> int:
        """1 or -1. Multiplied by this, a better value is always a larger one."""
        return 1 if self.higher_is_better else -1

    @property
    def budget(self) -> Budget:
        """The budget under external tuning."""
        return Budget(steps=self.budget_steps) if self.budget_steps else Budget(self.budget_s)

    def with_steps(self, *, step_hint: int | None = None, eval_period: int | None = None) -> "Goal":
        """Returns the goal with another step hint, or with evaluations every so many steps.

        A budget in steps follows the step hint, and the nominal seconds follow both.
        """
        hint, period = step_hint or self.step_hint, eval_period or self.eval_period_steps
        goal = dataclasses.replace(self, step_hint=hint, eval_period_steps=period)
        if self.budget_steps and period:
            steps = step_hint or self.budget_steps
            nominal = goal_in_steps(self.metric, None, steps=steps, eval_period=period)
            return dataclasses.replace(
                goal,
                budget_steps=steps,
                budget_s=nominal.budget_s,
                eval_period_s=nominal.eval_period_s,
            )
        if self.budget_steps:
            return dataclasses.replace(goal, budget_steps=step_hint or self.budget_steps)
        if period:
            return dataclasses.replace(goal, eval_period_s=self.budget_s * period / hint)
        return goal

    def meets_target(self, value: Any) -> Any:
        """Returns whether a validation value, or each of an array of them, reaches the target.

        This decides the score. A value equal to the target counts, and NaN never does.
        """
        target = math.nan if self.validation_target is None else self.validation_target
        return self.sign * value >= self.sign * target

    def beats(self, value: float, target: float | None) -> bool:
        """Returns whether `value` is strictly better than `target`."""
        return target is not None and self.sign * value > self.sign * target

    def is_past_validation_target(self, metrics: Mapping[str, float]) -> bool:
        """Returns whether an evaluation is strictly beyond the validation target.

        As in the official runner, a trial stops only once it is strictly beyond both targets.
        """
        return self.beats(metrics[f"validation/{self.metric}"], self.validation_target)

    def is_past_test_target(self, metrics: Mapping[str, float]) -> bool:
        """Returns the same for the test target. True if there is none, or no test result."""
        value = metrics.get(f"test/{self.metric}")
        return value is None or self.test_target is None or self.beats(value, self.test_target)

    # The name under which `meets_target` was first released.
    hits = meets_target


def goal_in_steps(
    metric: str,
    target: float | None,
    *,
    steps: int,
    eval_period: int,
    better: Literal["higher", "lower"] | None = None,
) -> Goal:
    """Returns a goal with a budget in steps, whose result does not depend on the machine's speed.

    Args:
        metric: The name of the validation metric.
        target: The value to reach, or None.
        steps: The budget, which is also the step hint.
        eval_period: The steps between evaluations.
        better: "higher" or "lower", for a metric whose name does not imply its direction.

    Example:
        >>> goal_in_steps("accuracy", 0.95, steps=2000, eval_period=50).budget
        Budget(seconds=inf, steps=2000)
    """
    # Some submissions derive a number of steps from step_hint * eval_period_s / budget_s, so the
    # nominal seconds keep the proportion of the steps.
    return Goal(
        metric=metric,
        validation_target=target,
        budget_s=max(1, round(steps / eval_period)),
        eval_period_s=1,
        step_hint=steps,
        budget_steps=steps,
        eval_period_steps=eval_period,
        better=better,
    )
