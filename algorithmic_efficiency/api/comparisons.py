"""A comparison from start to end, for the Python API and the command line alike."""

import logging
from collections.abc import Mapping
from typing import Any

from algorithmic_efficiency.api import studies
from algorithmic_efficiency.api.studies import StudyOutcome
from algorithmic_efficiency.config.compare import CompareConfig
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import layout
from algorithmic_efficiency.study import display
from algorithmic_efficiency.study.comparison import search
from algorithmic_efficiency.study.comparison.protocol import Comparison
from algorithmic_efficiency.study.comparison.trials import NotFinishedError

_log = logging.getLogger(__name__)


def run_comparison(
    options: Mapping[str, Any],
    inline: Mapping[str, InlineSubmission] | None = None,
    *,
    whole_ladder: bool = False,
) -> StudyOutcome:
    """Plans, runs and reports a comparison.

    Args:
        options: The flags that were given.
        inline: Those of the submissions that have no file.
        whole_ladder: Tune AdamW at all five lengths, even if no submission needs them.
    """
    if options.get("status"):
        return studies.show_status(CompareConfig, options)
    config = CompareConfig.from_keywords(options)
    submissions = [(inline or {}).get(name, name) for name in config.submissions]
    with Launcher() as launcher:
        comparison = Comparison(config, submissions, launcher)
        comparison.planner.prepare(launcher)
        # The report's libraries take a second to import, and now there is nothing else to do.
        from algorithmic_efficiency.scoring.comparison import outputs, wording
        from algorithmic_efficiency.scoring.comparison.board import Board

        comparison.check(may_convert=not config.dry_run)
        terminal.show(_describe_plan(comparison, config))
        rounds = comparison.rounds
        if config.dry_run:
            return StudyOutcome(rounds.store.study_folder, [])
        try:
            compared = comparison.run(whole_ladder)
        except NotFinishedError as stop:
            if is_waiting := config.slurm and not config.wait:
                terminal.show("Follow it with --status. The same command sends the next round.")
            else:
                _log.error(
                    "%s", "\n".join(display.describe_unfinished(stop.statuses, rounds.store))
                )
            return studies.outcome_of(rounds.store, rounds.statuses, succeeded=is_waiting)

    board = Board(compared)
    terminal.show(f"\n{wording.for_terminal(board)}\n")
    for warning in wording.warnings(board):
        _log.warning("%s", terminal.plain(warning))
    report = outputs.write(board, rounds.store.study_folder / layout.RESULTS)
    terminal.show(terminal.plain(f"Report: {report}"))
    return studies.outcome_of(rounds.store, rounds.statuses)


def _describe_plan(comparison: Comparison, config: CompareConfig) -> str:
    references = comparison.applicable_references().get("adamw", {})
    rows = [
        (
            task.name,
            task.point.steps,
            "reference results" if task.name in references else "tuned here",
        )
        for task in comparison.tasks
    ]
    return (
        f"{terminal.table(('workload', 'steps', 'AdamW'), rows)}\n"
        f"On each, an optimizer gets up to {search.MAX_PILOTS} short pilots and {search.BUDGET} "
        f"trials, and its winner {config.num_seeds} new seeds. That takes about 15 rounds."
        + " Tuning AdamW here costs up to five times as much."
        * (len(references) < len(rows))
    )
