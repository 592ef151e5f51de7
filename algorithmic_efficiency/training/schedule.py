"""When a trial pauses, when it evaluates and when it ends.

Every answer follows from the progress that all ranks share, so they all decide alike.
"""

import math
from collections.abc import Callable

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.results.summary import EndReason
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.resolved_rules import ResolvedRules


class Schedule:
    def __init__(
        self,
        config: RunConfig,
        rules: ResolvedRules,
        progress: Progress,
        read_fastest_sibling: Callable[[], tuple[float, float]],
    ) -> None:
        """`read_fastest_sibling` gives the seconds and steps to beat, for --stop_when_beaten."""
        self._config, self._rules, self._progress = config, rules, progress
        self._read_fastest_sibling = read_fastest_sibling
        self._max_global_steps = config.max_global_steps or math.inf
        self._counter = "global_step" if rules.counts_updates else "counted_steps"
        self._saved_at_s = progress.totals.wall
        self._update_time_to_beat()

    @property
    def _steps(self) -> int:
        return int(getattr(self._progress, self._counter))

    def reopen(self) -> None:
        """Applies today's flags to a restored trial, which earlier flags may have cut short."""
        progress = self._progress
        if progress.end_reason == "beaten" and not self._config.stop_when_beaten:
            progress.end_reason = None
        if progress.global_step >= self._max_global_steps:
            if not progress.evaluation_pending:
                progress.end_reason = progress.end_reason or "max_global_steps"
        elif progress.end_reason == "max_global_steps":
            progress.end_reason = None

    def next_pause(self) -> tuple[float, float, float]:
        """Returns the counted step, the global step and the second, whichever comes first."""
        budget = self._rules.budget
        eval_step, eval_s = self._next_evaluation()
        if self._rules.counts_updates:
            return math.inf, min(eval_step, budget.steps, self._max_global_steps), math.inf
        beaten_s = math.inf if budget.counts_steps else self._seconds_to_beat
        return (
            min(eval_step, budget.steps),
            self._max_global_steps,
            min(eval_s, budget.seconds, beaten_s),
        )

    def evaluation_is_due(self) -> bool:
        progress = self._progress
        eval_step, eval_s = self._next_evaluation()
        return not self._config.skip_evals and (
            self._steps >= eval_step
            or progress.totals.submission >= eval_s
            or self._steps == self._rules.budget.steps
            or progress.global_step >= self._max_global_steps
            or progress.declared_complete
        )

    def may_evaluate(self) -> bool:
        """Returns False if the budget has run out, unless the version evaluates even then."""
        progress, rules = self._progress, self._rules
        is_in_budget = rules.budget.covers(progress.totals.submission, self._steps)
        return is_in_budget or rules.version.evaluates_over_budget

    def take_checkpoint_turn(self) -> bool:
        """Returns whether a checkpoint follows this evaluation, and if so begins a new period."""
        now_s = self._progress.totals.wall
        if is_due := now_s >= self._saved_at_s + self._config.checkpoint_period_s:
            self._saved_at_s = now_s
        return is_due

    def end_reason(self) -> EndReason | None:
        """Returns why the trial ends at this pause, or None if it goes on."""
        progress, budget = self._progress, self._rules.budget
        # A self-tuning submission may notice and recover, and no other trial is waiting.
        tunes_itself = self._config.tuning_ruleset == "self" and not self._config.hparams
        if progress.has_diverged and not tunes_itself:
            return "diverged"
        if progress.validation_goal_reached and progress.test_goal_reached:
            return "targets"
        if budget.is_spent(progress.totals.submission, self._steps):
            return "budget"
        if progress.declared_complete:
            return "submission"
        self._update_time_to_beat()
        # A budget in steps is scored in steps too, so there the trial must have lost both races.
        if progress.totals.submission >= self._seconds_to_beat and (
            not budget.counts_steps or progress.counted_steps >= self._steps_to_beat
        ):
            return "beaten"
        return "max_global_steps" if progress.global_step >= self._max_global_steps else None

    def _next_evaluation(self) -> tuple[float, float]:
        """Returns the counted step and the second at which the next evaluation is due."""
        goal, last = self._rules.goal, self._progress.last_row
        if self._config.skip_evals:
            return math.inf, math.inf
        if not last:
            return 1, math.inf
        if period := goal.eval_period_steps:
            return (last[self._counter] // period + 1) * period, math.inf
        # The period is of wall time since the last evaluation ended, so logging uses some of it.
        logged_s = self._progress.totals.logging - last["accumulated_logging_time"]
        return math.inf, last["score"] + goal.eval_period_s - logged_s

    def _update_time_to_beat(self) -> None:
        self._seconds_to_beat, self._steps_to_beat = (
            self._read_fastest_sibling() if self._config.stop_when_beaten else (math.inf, math.inf)
        )
