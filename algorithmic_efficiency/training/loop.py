"""The timed loop: training steps, and the pauses between them that evaluate, log and save.

A step costs the harness one reading of the clock. That reading lags the device, so it only decides
when to pause. Switching the clock waits for the device and for the other ranks, so everything in a
pause is decided from figures that all ranks share.
"""

from collections.abc import Callable

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.distributed.signals import StopRequest
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.diagnostics import Diagnostics
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.schedule import Schedule
from algorithmic_efficiency.training.submission_calls import SubmissionCalls


def train(
    submission: SubmissionCalls,
    progress: Progress,
    schedule: Schedule,
    clock: Clock,
    backend: Backend,
    stop: StopRequest,
    *,
    diagnostics: Diagnostics,
    evaluate: Callable[[], dict[str, float]],
    log: Callable[[dict[str, float]], None],
    save: Callable[[], None],
) -> None:
    """Trains until `progress.end_reason` is set."""
    while progress.end_reason is None:
        # A trial that was stopped during an evaluation resumes with that evaluation.
        if not progress.evaluation_pending:
            clock.switch("submission")
            submission.share_progress()
            pause_counted_step, pause_global_step, pause_s = schedule.next_pause()
            while True:
                if progress.global_step < diagnostics.next_step:
                    submission.step()
                else:
                    diagnostics.step(submission.step)
                if (
                    progress.counted_steps >= pause_counted_step
                    or progress.global_step >= pause_global_step
                    or progress.declared_complete
                    or submission.any_rank_is_past(pause_s, stop.signal_number > 0)
                ):
                    break
            clock.switch("submission")
            if is_due := schedule.evaluation_is_due():
                submission.prepare_for_eval()
            clock.switch("logging")
            progress.evaluation_pending = is_due and schedule.may_evaluate()

        if evaluates := progress.evaluation_pending:
            clock.switch("evaluation")
            metrics = evaluate()
            clock.switch("logging")
            log(metrics)

        progress.end_reason = schedule.end_reason()
        if progress.end_reason or (evaluates and schedule.take_checkpoint_turn()):
            save()
        if progress.end_reason is None:
            stop.raise_if_asked(backend.gather)
