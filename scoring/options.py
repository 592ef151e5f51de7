"""What to score and how. The fields are the flags of `algoeff score`."""

import dataclasses
from pathlib import Path


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    # One of these two is the input.
    submission_directory: Path | None = None
    load_results_from: Path | None = None
    include_submissions: tuple[str, ...] = ()
    exclude_submissions: tuple[str, ...] = ()

    # What is None here is inferred from the logs.
    benchmark_version: str | None = None
    ruleset: str | None = None
    workload_targets: Path | None = None
    workloads: tuple[str, ...] = ()
    strict: bool = False

    score_on: str = "seconds"
    trial_rule: str = "leaderboard"
    integral: str = "grid"
    bootstrap_draws: int = 10_000
    bootstrap_seed: int = 0
    base: str | None = None
    comparison: str | None = None

    output_dir: Path = Path("scoring_results")
    compute_performance_profiles: bool = False
    report: bool = True
    save_results_to: Path | None = None
    save_speedups: bool = False
