"""Scores a folder of logs: a pool of submissions, or one submission, study, workload or trial.

algoeff score --submission_directory=runs --compute_performance_profiles
"""

import logging
from pathlib import Path

from absl import flags

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry

_log = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    def text(name: str, default: str | None, help: str) -> None:
        flags.DEFINE_string(name, default, help, flag_values=flag_values)

    def switch(name: str, default: bool | None, help: str) -> None:
        flags.DEFINE_boolean(name, default, help, flag_values=flag_values)

    def names(name: str, help: str) -> None:
        flags.DEFINE_list(name, [], help, flag_values=flag_values)

    def choice(name: str, choices: list[str], help: str) -> None:
        flags.DEFINE_enum(name, choices[0], choices, help, flag_values=flag_values)

    def count(name: str, default: int, most: int | None, help: str) -> None:
        flags.DEFINE_integer(name, default, help, 0, most, flag_values=flag_values)

    text("submission_directory", None, "The logs: a folder with one subfolder per submission.")
    names("include_submissions", "Score only these submissions.")
    names("exclude_submissions", "Leave these submissions out, even if they are included.")
    text("output_dir", "scoring_results", "Where the results go. Created if absent.")
    switch(
        "compute_performance_profiles",
        False,
        "Write the scores, tables, figures and report, and not only the summaries.",
    )
    switch("report", True, "With --noreport, the report and the figures are left out.")
    switch("strict", False, "Fail if the pool is incomplete, mixed or has unofficial runs.")

    text("benchmark_version", None, f"{', '.join(rules.VERSIONS)}. Inferred if not given.")
    switch("self_tuning_ruleset", None, "Score by self-tuning's budgets. Inferred if not given.")
    text("workload_targets", None, "A JSON file of the workloads to score, and their targets.")
    names("workloads", "Score only these workloads. The result is not a benchmark score.")
    choice("score_on", ["seconds", "steps"], "What the race is measured in.")
    choice(
        "trial_rule",
        ["leaderboard", "fastest"],
        "A study's best trial: the one with the fewest evaluations before its hit, as on the "
        "published leaderboard, or the fastest, as in the written rules.",
    )
    choice("integral", ["grid", "exact"], "The profile's area: on the published grid, or exact.")
    count("bootstrap_draws", 10_000, 1_000_000, "Resamplings behind the intervals. 0 for none.")
    count("bootstrap_seed", 0, None, "Seeds the resampling.")

    text("base", None, "The submission to measure speed-ups over. Default: one named baseline.")
    text("comparison", None, "Show this submission's speed-up workload by workload.")
    switch("save_results", False, "Write the times behind the speed-ups to speedups.csv.")

    text("save_results_to_filename", None, "Save the parsed logs as JSON, inside --output_dir.")
    text("load_results_from_filename", None, "Score such a file, inside --output_dir.")
    text("results_txt", None, "Score such a file, given by its path.")


def main(flag_values: flags.FlagValues) -> int:
    given = flag_values.flag_values_dict()

    def path(name: str, inside: Path = Path()) -> Path | None:
        if given[name] == "":
            raise InputError(f"--{name} is empty. Give a path, or leave the flag out.")
        if given[name] is None:
            return None
        try:
            return inside / Path(given[name]).expanduser()
        except RuntimeError:
            return inside / given[name]

    def names(name: str) -> tuple[str, ...]:
        return tuple(filter(None, given[name]))

    output_dir = path("output_dir") or Path()
    logs = path("submission_directory")
    saved = path("results_txt") or path("load_results_from_filename", output_dir)
    if not logs and not saved:
        raise InputError("Name the logs to score with --submission_directory=DIR.")
    if saved and (logs or names("include_submissions") or names("exclude_submissions")):
        _log.warning("Scoring all of %s: --submission_directory and the filters are unused.", saved)
    if 0 < given["bootstrap_draws"] < 100:
        raise InputError(
            f"--bootstrap_draws={given['bootstrap_draws']} is too few for a 95% interval. "
            "Give at least 100, or 0 for no intervals."
        )
    version = given["benchmark_version"]
    self_tuning = given["self_tuning_ruleset"]
    options = registry.scoring_module("options").Options(
        submission_directory=logs,
        load_results_from=saved,
        include_submissions=names("include_submissions"),
        exclude_submissions=names("exclude_submissions"),
        benchmark_version=None if version is None else rules.version(version).name,
        ruleset=None if self_tuning is None else "self" if self_tuning else "external",
        workload_targets=path("workload_targets"),
        workloads=names("workloads"),
        strict=given["strict"],
        score_on=given["score_on"],
        trial_rule=given["trial_rule"],
        integral=given["integral"],
        bootstrap_draws=given["bootstrap_draws"],
        bootstrap_seed=given["bootstrap_seed"],
        base=given["base"],
        comparison=given["comparison"],
        output_dir=output_dir,
        compute_performance_profiles=given["compute_performance_profiles"],
        report=given["report"],
        save_results_to=path("save_results_to_filename", output_dir),
        save_speedups=given["save_results"],
    )
    registry.scoring_module("pipeline").run(options)
    return 0
