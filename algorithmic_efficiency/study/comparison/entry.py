"""One submission on one workload: where its tuning starts, and what its trials add up to."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from algorithmic_efficiency.config import values
from algorithmic_efficiency.config.compare import MAX_NAMED_VALUES
from algorithmic_efficiency.errors import InputError, TrialsFailedError
from algorithmic_efficiency.results.sweep_record import SweepPoint
from algorithmic_efficiency.results.tuned import TunedRun, TuningTrial
from algorithmic_efficiency.study.comparison import search
from algorithmic_efficiency.study.comparison.search import RATE, Candidate
from algorithmic_efficiency.study.comparison.trials import Job, Outcome
from algorithmic_efficiency.study.metric import Metric
from algorithmic_efficiency.study.starting_points import StartingPoint
from algorithmic_efficiency.study.sweep_plan import Request

# Seed 0 chooses the winner, and the next ones measure it.
TUNING_SEED = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """A workload, as all submissions of a comparison train it."""

    # The value that --workload gets, and the name in logs.
    workload: str
    name: str
    # Its length, batch size and model options.
    point: SweepPoint
    metric: Metric


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    submission: str
    task: Task
    starting_point: StartingPoint
    # From --hparams and --tune.
    fixed: Mapping[str, Any]
    named: Mapping[str, Sequence[Any]]
    num_seeds: int

    def given(self, steps: int) -> dict[str, Any]:
        """Returns the values that a trial of this length gets, unless the search changes them."""
        own = self._own_values
        common = {name: value for name, value in search.COMMON_START.items() if name in own}
        return common | self.starting_point.recipes[str(steps)].start | dict(self.fixed)

    @property
    def _own_values(self) -> dict[str, Any]:
        return self.starting_point.defaults or self.starting_point.point

    def start(self, steps: int) -> dict[str, Any]:
        return self._own_values | self.given(steps)

    def search(self, steps: int, winner: Candidate | None = None) -> search.Search | None:
        """Returns the search, or None for a submission that has no learning rate to tune."""
        start = self.start(steps)
        named = self.starting_point.recipes[str(steps)].to_tune | dict(self.named)
        named = {name: choices for name, choices in named.items() if name not in self.fixed}
        if (count := sum(map(len, named.values()))) > MAX_NAMED_VALUES:
            raise InputError(
                f"{self.submission} names {count} values to tune, over the limit of "
                f"{MAX_NAMED_VALUES}. Every optimizer gets {search.BUDGET} trials. To try more, "
                "use `algoeff sweep` first."
            )
        if RATE not in start and not named:
            return None
        if not (values.is_number(start.get(RATE)) and 1e-30 < start[RATE] < 1e30):
            raise InputError(
                f"The learning_rate of {self.submission} is {start.get(RATE)!r}. Say where its "
                "search starts, as in --hparams=learning_rate=0.001."
            )
        free = {name: v for name, v in start.items() if name == RATE or name not in self.fixed}
        return search.search(steps, free, named, winner)

    def request(self, candidate: Candidate, seeds: Sequence[int]) -> Request:
        steps, hparams = candidate.steps, self.given(candidate.steps) | candidate.changes
        point = dataclasses.replace(
            self.task.point,
            steps=steps,
            # Only the winners' curves are shown.
            eval_period_steps=steps if TUNING_SEED in seeds else None,
            hparams=hparams,
            columns=self.task.point.columns | candidate.changes | {"steps": steps},
        )
        return Request(self.submission, self.task.workload, point, seeds)

    def measure(self, steps: int, winner: Candidate | None = None) -> Job["Measured"]:
        """Tunes at this length, and reruns the winner on new seeds."""
        metric = self.task.metric
        trials: list[TuningTrial] = []
        changes: dict[str, Any] = {}
        tuning, losses = self.search(steps, winner), None
        while tuning:
            try:
                candidates = next(tuning) if losses is None else tuning.send(losses)
            except StopIteration as stop:
                changes = stop.value
                break
            outcomes = yield [self.request(candidate, [TUNING_SEED]) for candidate in candidates]
            new = [
                TuningTrial(steps=c.steps, changes=c.changes, value=o.final(metric), error=o.error)
                for c, (o,) in zip(candidates, outcomes, strict=True)
            ]
            if not trials and all(trial.error for trial in new):
                raise self.failure(outcomes[0][0])
            trials += new
            losses = [math.inf if t.value is None else -metric.sign * t.value for t in new]
        request = self.request(Candidate(steps, changes), range(1, 1 + self.num_seeds))
        (reruns,) = yield [request]
        return Measured(self._summarize(request, changes, trials, reruns), step_seconds(reruns))

    def _summarize(
        self,
        request: Request,
        changes: dict[str, Any],
        trials: list[TuningTrial],
        reruns: Sequence[Outcome],
    ) -> TunedRun:
        for outcome in reruns:
            if outcome.error:
                raise self.failure(outcome)
        steps, metric = request.point.steps, self.task.metric
        summaries = [outcome.summary for outcome in reruns if outcome.summary]
        whole = [outcome for outcome in reruns if outcome.final(metric) is not None]
        # A submission that declares itself complete may do so at another step on each seed.
        count = min((len(outcome.log[metric.column]) for outcome in whole), default=0)
        batches = [float(outcome.log["counted_steps"][-1]) for outcome in whole] or [steps]
        return TunedRun(
            steps=steps,
            trials=trials,
            changes=changes,
            hparams=request.point.hparams,
            start=self.start(steps),
            seeds=[summary.seed for summary in summaries],
            finals=[outcome.final(metric) for outcome in reruns],
            curve_steps=[int(step) for o in whole[:1] for step in o.log["global_step"][:count]],
            curves=[[float(f"{v:.6g}") for v in o.log[metric.column][:count]] for o in whole],
            examples=statistics.fmean(batches) * (summaries[0].identity.get("batch_size") or 1),
            optimizer_state_bytes=summaries[0].optimizer_state_bytes,
            peak_memory_bytes=summaries[0].peak_memory_bytes,
        )

    def failure(self, outcome: Outcome) -> TrialsFailedError:
        return TrialsFailedError(
            f"{self.submission} has failed on {self.task.name}: {outcome.error}\n"
            f"  output: {outcome.output}\nAdd --retry_failed to run it again."
        )


@dataclasses.dataclass(frozen=True)
class Measured:
    run: TunedRun
    # The time of a step on this machine. None if it has not taken one.
    step_s: float | None


def step_seconds(outcomes: Sequence[Outcome]) -> float | None:
    """Returns the median time of a step, as far as possible without the machine's other load."""
    times = [
        # CPU time would include JAX's compiling, and leave out a GPU's work.
        (s.submission_cpu_s if is_plain else s.submission_s) / s.global_step
        for s in (outcome.summary for outcome in outcomes)
        if s and s.global_step
        for is_plain in [(s.identity["framework"], s.identity["device"]) == ("pytorch", "cpu")]
    ]
    return statistics.median(times) if times else None
