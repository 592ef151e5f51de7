"""The part of Schedule-Free AdamW that is plain arithmetic: step sizes, weights and restarts.

There are three sequences of weights. z takes the steps, x is a weighted average of z, and the
gradient is taken at y, between the two. In both frameworks the model holds x between steps, so no
evaluation can see the wrong weights and evaluating never changes the training.
"""

import dataclasses
import math
from typing import Any

from absl import logging

from algorithmic_efficiency import rules, spec

from .settings import ScheduleFreeSettings

# v2 gathers batch-norm statistics at x, in an extra pass on one step in so many.
BATCH_NORM_PERIOD_STEPS = 3

_LEAST_GAIN = 0.01


@dataclasses.dataclass
class Progress:
    # These two count from the last restart.
    steps: int = 0
    weight_sum: float = 0.0
    restarts: int = 0
    evaluations_seen: int = 0

    def advance(self, settings: ScheduleFreeSettings, step_hint: int) -> tuple[float, float]:
        """Counts a step. Returns its size for z, and the new z's share of x."""
        self.steps += 1
        warmup_steps = int(settings.warmup_factor * step_hint * 0.75)
        rate = settings.learning_rate / 2**self.restarts * min(self.steps / max(warmup_steps, 1), 1)
        rate = max(rate, settings.epsilon)
        r = settings.r
        if r is None:
            r = 0.75 if settings.version == "v1" else 0.0
        # The weight is defined by the largest rate so far, and the rate never falls.
        weight = self.steps**r * rate**settings.weight_lr_power
        self.weight_sum += weight
        return rate * math.sqrt(1 - settings.beta2**self.steps), weight / self.weight_sum

    def restart_if_stalled(
        self,
        workload: spec.Workload,
        eval_results: list[tuple[int, dict[str, Any]]],
        global_step: int,
    ) -> bool:
        """Applies v1's restart rule. If it fires, the caller resets x, z and v."""
        if global_step <= 0.1 * workload.step_hint or len(eval_results) == self.evaluations_seen:
            return False
        self.evaluations_seen = len(eval_results)
        metric = workload.target_metric_name
        key = f"validation/{metric}"
        sign = 1 if rules.higher_is_better(metric) else -1
        scores = [sign * result[key] for _, result in eval_results if key in result]
        if len(scores) < 4:
            return False
        gains = [scores[-1] - scores[0], *(scores[-i] - scores[-i - 1] for i in (1, 2, 3))]
        if not all(gain < _LEAST_GAIN for gain in gains):
            return False
        logging.info("No progress by step %d: starting over at half the rate.", global_step)
        self.steps, self.weight_sum = 0, 0.0
        self.restarts += 1
        return True
