"""The part of Schedule-Free AdamW that both frameworks share: step sizes, averaging and restarts.

There are three sequences of weights. z takes the steps, x is a weighted average of z, and the
gradient is taken at y, between the two. In both frameworks the model holds x between steps, so no
evaluation can see the wrong weights and evaluating never changes the training.
"""

import dataclasses
import logging
import math
from typing import Any

from algorithmic_efficiency import spec

from .settings import ScheduleFreeSettings

# v2 updates the batch-norm statistics at x, with an extra forward pass every this many steps.
BATCH_NORM_PERIOD_STEPS = 3

# A smaller gain in the validation metric counts as no progress.
_MIN_GAIN = 0.01

# Not `__name__`, which depends on how the folder is imported.
_log = logging.getLogger("algorithmic_efficiency.submissions.schedule_free")


@dataclasses.dataclass
class Progress:
    # These two count from the last restart.
    steps: int = 0
    weight_sum: float = 0.0
    restarts: int = 0
    evaluations_seen: int = 0

    def learning_rate(self, settings: ScheduleFreeSettings, step_hint: int) -> float:
        """Returns the rate of the step that `advance` has last counted."""
        warmup_steps = int(settings.warmup_factor * step_hint * 0.75)
        rate = settings.learning_rate / 2**self.restarts * min(self.steps / max(warmup_steps, 1), 1)
        return max(rate, settings.epsilon)

    def advance(self, settings: ScheduleFreeSettings, step_hint: int) -> tuple[float, float]:
        """Counts a step. Returns the step size for z, and the new z's weight in the average x."""
        self.steps += 1
        rate = self.learning_rate(settings, step_hint)
        r = settings.r
        if r is None:
            r = 0.75 if settings.version == "v1" else 0.0
        # The weight is defined by the largest learning rate so far, which is the current one.
        weight = self.steps**r * rate**settings.weight_lr_power
        self.weight_sum += weight
        return rate * math.sqrt(1 - settings.beta2**self.steps), weight / self.weight_sum

    def restart_if_stalled(
        self,
        workload: spec.Workload,
        eval_results: list[tuple[int, dict[str, Any]]],
        global_step: int,
    ) -> bool:
        """Returns whether v1's restart rule applies. If so, the caller must reset x, z and v."""
        if global_step <= 0.1 * workload.step_hint or len(eval_results) == self.evaluations_seen:
            return False
        self.evaluations_seen = len(eval_results)
        metric = workload.target_metric_name
        key = f"validation/{metric}"
        sign = 1 if workload.higher_is_better else -1
        scores = [sign * result[key] for _, result in eval_results if key in result]
        if len(scores) < 4:
            return False
        gains = [scores[-1] - scores[0], *(scores[-i] - scores[-i - 1] for i in (1, 2, 3))]
        if not all(gain < _MIN_GAIN for gain in gains):
            return False
        _log.info("No progress by step %d: restarting at half the learning rate.", global_step)
        self.steps, self.weight_sum = 0, 0.0
        self.restarts += 1
        return True
