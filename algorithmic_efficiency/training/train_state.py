"""The `train_state` that a submission sees, with the same times on every rank."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from algorithmic_efficiency.training.progress import Progress

_STEP_TIMES = ("accumulated_submission_time", "last_step_end_time")


class TrainState(Mapping[str, Any]):
    """A read-only mapping.

    The ranks exchange their times after each step without waiting. Only a submission that reads
    one of them waits for the answer, and it may do that on some ranks alone.
    """

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._step_times: Callable[[], Any] | None = None

    def after_pause(self, progress: Progress, now: float, last_eval_time: float) -> None:
        self._step_times = None
        self._values.update(
            validation_goal_reached=progress.validation_goal_reached,
            test_goal_reached=progress.test_goal_reached,
            is_time_remaining=True,
            training_complete=False,
            accumulated_submission_time=progress.totals.submission,
            accumulated_eval_time=progress.totals.evaluation,
            accumulated_logging_time=progress.totals.logging,
            last_step_end_time=now,
            last_eval_time=last_eval_time,
        )

    def after_step(self, submission_s: float, time_of_day: float) -> None:
        """Takes the times of a run's only rank."""
        self._values["accumulated_submission_time"] = submission_s
        self._values["last_step_end_time"] = time_of_day

    def after_step_of_ranks(self, latest_times: Callable[[], Any]) -> None:
        """Takes a function that waits for the same two times, the latest of any rank."""
        self._step_times = latest_times

    def __getitem__(self, key: str) -> Any:
        if self._step_times is not None and key in _STEP_TIMES:
            self._values.update(zip(_STEP_TIMES, map(float, self._step_times()), strict=False))
            self._step_times = None
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))
