"""Builds the leaderboard: times, scores, intervals, speed-ups, and notes on how to read them."""

import dataclasses
import math
import statistics
from collections.abc import Mapping
from typing import Literal

import numpy as np

from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.errors import InputError, unknown_name

from . import bootstrap, profiles
from .benchmark import Benchmark
from .findings import Findings
from .times import WorkloadResult
from .trials import Pool

STEPS_CAVEAT = (
    "The official harness counts calls of the update function, so a submission with larger "
    "batches, or with many batches in one call, shows fewer steps."
)
_USUAL_BASELINES = ("prize_qualification_baseline", "baseline")

# What a time over the baseline's is, given that a miss is charged only the budget.
Bound = Literal["exact", "upper bound", "lower bound", "both missed", "approximate"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankedSubmission:
    """One submission's row of the leaderboard."""

    submission: str
    # Equal scores share a rank.
    rank: int
    score: float
    # By scored workload, after the held-out rules.
    ratios: Mapping[str, float]
    interval: tuple[float, float] | None
    deviation: float | None
    # By competitor: the chance of scoring strictly more.
    beats: Mapping[str, float]
    # By scored workload: its time over the baseline's.
    baseline_ratios: Mapping[str, float]
    # By scored workload: what the misses leave of that ratio's meaning.
    baseline_bounds: Mapping[str, Bound]

    @property
    def time_vs_baseline(self) -> float:
        """The geometric mean, or NaN. The speed-up is its inverse."""
        ratios = list(self.baseline_ratios.values())
        return float(np.exp(np.log(ratios).mean())) if ratios else math.nan

    @property
    def time_vs_baseline_is(self) -> Bound:
        """What the geometric mean is. A workload that both missed counts as a tie."""
        bounds = set(self.baseline_bounds.values())
        if len(one_sided := bounds & {"upper bound", "lower bound"}) == 1:
            return one_sided.pop()
        if one_sided or bounds == {"exact", "both missed"}:
            return "approximate"
        return "both missed" if "both missed" in bounds else "exact"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Leaderboard:
    pool: Pool
    benchmark: Benchmark
    config: ScoreConfig
    results: Mapping[tuple[str, str], WorkloadResult]
    findings: Findings
    # Best first. Empty where there is nothing to rank.
    ranking: tuple[RankedSubmission, ...] = ()
    baseline: str | None = None
    # What a reader has to know beside the numbers.
    notes: tuple[str, ...] = ()

    @property
    def submissions(self) -> tuple[str, ...]:
        return tuple(s.submission for s in self.ranking) or self.pool.submissions

    @property
    def workloads(self) -> list[str]:
        """The workloads that were run: scored, then held out, then the rest."""
        present = sorted({workload for _, workload in self.results})
        return [w for w in dict.fromkeys([*self.benchmark.counted, *present]) if w in present]

    @property
    def counts_batches(self) -> bool:
        """Whether every log counts a step for each batch, as only this harness's do."""
        return all(trial.record.harness for trial in self.pool.trials if trial.has_evaluations)

    def median(self, submission: str, workload: str, unit: str) -> float:
        """Returns the median time over the studies: inf for a miss, NaN for no data."""
        result = self.results.get((submission, workload))
        return result.median(unit, self.config.trial_rule) if result else math.nan


def build(board: Leaderboard) -> Leaderboard:
    """Returns the board with its ranking, baseline and notes filled in."""
    names, benchmark, config = board.pool.submissions, board.benchmark, board.config
    baseline = _baseline(names, config)
    notes = []
    if benchmark.unofficial_reasons:
        notes.append(f"Not a benchmark score: {'; '.join(benchmark.unofficial_reasons)}.")
    if untargeted := [w for w in board.workloads if benchmark.goals[w].validation_target is None]:
        notes.append(
            f"No target for {', '.join(untargeted)}, so no time: --workload_targets can set one."
        )
    if len(names) == 1:
        notes.append(
            "No score: a performance profile divides each time by the best submission's, so it "
            "needs a competitor. Score a folder that holds two submissions or more."
        )
    if len(names) == 1 or not benchmark.scored:
        return dataclasses.replace(board, notes=tuple(notes))

    if config.score_on == "steps" and not board.counts_batches:
        notes.append(STEPS_CAVEAT)
    studies = _studies(board, config.score_on, config.trial_rule)
    if any(math.isnan(cost) for row in studies for costs in row for cost in costs):
        raise InputError(
            "Some logs have no step count where they reach the target. Use --score_on=seconds."
        )
    times = _medians(studies)
    ratios = profiles.ratios(times, _bases(benchmark))
    scores = profiles.scores(ratios, config.integral)
    uncertainty, repeated = _uncertainty(board, studies, notes)
    notes += _sensitivity(board, studies, scores)

    ranking = []
    for i in sorted(range(len(names)), key=lambda i: -scores[i]):
        own = uncertainty if i in repeated else None
        compared = (
            {w: _against(board, names[i], baseline, w) for w in benchmark.scored}
            if baseline
            else {}
        )
        ranking.append(
            RankedSubmission(
                submission=names[i],
                rank=1 + int((scores > scores[i]).sum()),
                score=float(scores[i]),
                ratios=dict(zip(benchmark.scored, ratios[i].tolist(), strict=True)),
                interval=(float(own.low[i]), float(own.high[i])) if own else None,
                deviation=float(own.deviation[i]) if own else None,
                beats={names[j]: float(own.beats[i, j]) for j in repeated if j != i} if own else {},
                baseline_ratios={name: ratio for name, (ratio, _) in compared.items()},
                baseline_bounds={name: bound for name, (_, bound) in compared.items()},
            )
        )
    if baseline and any(math.isnan(entry.time_vs_baseline) for entry in ranking):
        notes.append(f"Some speed-ups are missing: {_why_no_speedup(board)}.")
    return dataclasses.replace(board, ranking=tuple(ranking), baseline=baseline, notes=tuple(notes))


def _baseline(names: tuple[str, ...], config: ScoreConfig) -> str | None:
    for name in (config.base, config.comparison):
        if name and name not in names:
            raise unknown_name("submission", name, names)
    baseline = config.base or next((name for name in _USUAL_BASELINES if name in names), None)
    if (config.comparison or config.save_results) and not (baseline and len(names) > 1):
        raise InputError(
            f"A speed-up needs a baseline and a competitor. Give --base one of: {', '.join(names)}."
        )
    return baseline


def _bases(benchmark: Benchmark) -> list[int]:
    return [benchmark.scored.index(base) for base in benchmark.held_out.values()]


def _studies(board: Leaderboard, unit: str, rule: str) -> list[list[list[float]]]:
    return [
        [
            result.costs(unit, rule)
            if (result := board.results.get((submission, workload)))
            else []
            for workload in board.benchmark.counted
        ]
        for submission in board.pool.submissions
    ]


def _median(costs: list[float]) -> float:
    return math.nan if any(map(math.isnan, costs)) else statistics.median(costs or [math.inf])


def _medians(studies: list[list[list[float]]]) -> np.ndarray:
    return np.array([[_median(costs) for costs in row] for row in studies])


def _against(board: Leaderboard, name: str, baseline: str, workload: str) -> tuple[float, Bound]:
    """Returns the submission's time over the baseline's, and whether that is only a bound."""
    if name == baseline:
        return 1.0, "exact"
    unit = board.config.score_on
    results = [board.results.get((who, workload)) for who in (name, baseline)]
    time, base = (r.median(unit, board.config.trial_rule) if r else math.inf for r in results)
    bound: Bound = "upper bound" if math.isinf(base) else "exact"
    if math.isinf(time):
        bound = "both missed" if math.isinf(base) else "lower bound"
    if any(result and result.is_unfinished for result in results):
        return math.nan, bound
    missed = results[0] if math.isinf(time) else results[1]
    budgets = [o.budget for o in missed.outcomes] if missed else [board.benchmark.budgets[workload]]
    limit = min(getattr(budget, unit) for budget in budgets)
    return profiles.time_ratio(time, base, limit if math.isfinite(limit) else None), bound


def _why_no_speedup(board: Leaderboard) -> str:
    unit, scored = board.config.score_on, board.benchmark.scored
    reasons = []
    if any(r.is_unfinished for (_, workload), r in board.results.items() if workload in scored):
        reasons.append("trials are unfinished")
    if not reasons or any(getattr(board.benchmark.budgets[w], unit) == math.inf for w in scored):
        reasons.append(f"a miss costs the budget, and there is none in {unit}")
    return ", or ".join(reasons)


def _uncertainty(
    board: Leaderboard, studies: list[list[list[float]]], notes: list[str]
) -> tuple[bootstrap.Uncertainty | None, list[int]]:
    """Returns the bootstrap, and the submissions with several studies on all their workloads."""
    config, names = board.config, board.pool.submissions
    if not config.bootstrap_draws:
        return None, []
    counts = [[len(costs) for costs in row if costs] for row in studies]
    repeated = [i for i, row in enumerate(counts) if row and min(row) > 1]
    if not repeated:
        notes.append(
            "No intervals: one study cannot show how much a result varies between runs "
            f"(the rules ask for {board.benchmark.version.studies})."
        )
        return None, []
    if single := [names[i] for i, row in enumerate(counts) if 1 in row]:
        notes.append(
            f"No interval for {', '.join(single)}: one study on a workload cannot show how much "
            "a result varies. The other intervals take those times as exact."
        )
    # In simulation, three studies give about the stated coverage and two fall well short of it.
    if any(2 in counts[i] for i in repeated):
        notes.append("Intervals from only two studies tend to be too narrow.")
    scores = bootstrap.resampled_scores(
        studies,
        _bases(board.benchmark),
        config.integral,
        draws=config.bootstrap_draws,
        seed=config.bootstrap_seed,
        study_seeds=[
            [
                result.seeds if (result := board.results.get((name, workload))) else []
                for workload in board.benchmark.counted
            ]
            for name in names
        ],
    )
    return bootstrap.summarize(scores), repeated


def _sensitivity(
    board: Leaderboard, studies: list[list[list[float]]], scores: np.ndarray
) -> list[str]:
    """Returns a note for each other reasonable way of scoring that gives another result."""
    config, names = board.config, board.pool.submissions

    def rescored(other: list[list[list[float]]], integral: str = config.integral) -> np.ndarray:
        return profiles.scores(profiles.ratios(_medians(other), _bases(board.benchmark)), integral)

    def same_ranks(other: np.ndarray) -> bool:
        return bool(((scores[:, None] > scores) == (other[:, None] > other)).all())

    rule = "fastest" if config.trial_rule == "leaderboard" else "leaderboard"
    integral = "exact" if config.integral == "grid" else "grid"
    most = max(len(costs) for row in studies for costs in row)
    most = min(most, board.benchmark.version.studies)
    padded = [[costs + [math.inf] * (most - len(costs)) for costs in row] for row in studies]
    notes = []
    for choice, other in (
        (f"--trial_rule={rule}", rescored(_studies(board, config.score_on, rule))),
        (f"--integral={integral}", rescored(studies, integral)),
        ("Counting missing studies as misses", rescored(padded)),
    ):
        changed = [i for i in range(len(names)) if f"{scores[i]:.4f}" != f"{other[i]:.4f}"]
        if changed or not same_ranks(other):
            i = int(np.abs(other - scores).argmax())
            extent = f"{len(changed)} scores, most of all" if len(changed) > 1 else "the score of"
            notes.append(
                f"{choice} would change {extent} {names[i]} ({scores[i]:.4f} to {other[i]:.4f}), "
                f"{'but no rank' if same_ranks(other) else 'and the ranking'}."
            )

    if config.score_on == "seconds" and not board.counts_batches:
        return notes
    unit = "steps" if config.score_on == "seconds" else "seconds"
    in_other_unit = _studies(board, unit, config.trial_rule)
    if not np.isnan(_medians(in_other_unit)).any():
        other = rescored(in_other_unit)
        if other[scores.argmax()] < other.max():
            notes.append(f"With --score_on={unit}, {names[other.argmax()]} would come first.")
    return notes
