"""`algoeff score` as a function."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from algorithmic_efficiency.config.score import UNITS, ScoreConfig
from algorithmic_efficiency.io import terminal

if TYPE_CHECKING:
    import pandas as pd

    from algorithmic_efficiency.scoring.leaderboard import Leaderboard


class Scores:
    """What `score` returns. Its docstring has an example.

    Attributes:
        notes: What to know when reading the numbers, such as that they are no benchmark score.
        report: The path of report.html, or None if it was not written.
    """

    def __init__(self, board: "Leaderboard", report: Path | None) -> None:
        # The tables are made on first use, because `algoeff score` has no need of pandas.
        self._board = board
        self.notes: tuple[str, ...] = board.notes
        self.report = report

    @functools.cached_property
    def leaderboard(self) -> "pd.DataFrame":
        """A row for each submission, best first: `submission`, `rank`, `score` and `interval`.

        The 95% interval is a pair (low, high), or None with only one study. The table is empty if
        there is nothing to rank, as with a single submission.
        """
        import pandas as pd

        rows = [(row.submission, row.rank, row.score, row.interval) for row in self._board.ranking]
        return pd.DataFrame(rows, columns=["submission", "rank", "score", "interval"])

    @functools.cached_property
    def times(self) -> "pd.DataFrame":
        """A row for each `submission` and `workload`, with the `seconds` and `steps` to target.

        Both are medians over the studies, and a miss is `inf`.
        """
        import pandas as pd

        board = self._board
        rows = [
            (name, workload, *(board.median(name, workload, unit) for unit in UNITS))
            for name in board.submissions
            for workload in board.workloads
            if (name, workload) in board.results
        ]
        return pd.DataFrame(rows, columns=["submission", "workload", *UNITS])

    def __repr__(self) -> str:
        table = self.times if self.leaderboard.empty else self.leaderboard
        report = [f"Report: {self.report}"] if self.report else []
        return "\n".join([table.to_string(index=False), *self.notes, *report])


def score(*, quiet: bool = False, **flags: Any) -> Scores:
    """Scores a folder of logs, and writes the same files as `algoeff score`.

    Args:
        quiet: Print nothing but warnings.
        **flags: The flags of `algoeff score`, with Python values. `submission_directory` names the
            logs, and `compute_performance_profiles=True` adds the tables and the report.

    Raises:
        InputError: For a mistake in a flag, or a log that could be misread.

    Example:
        >>> from pathlib import Path
        >>> from algorithmic_efficiency import api
        >>> for name, seconds in {"fast": 10, "slow": 25}.items():
        ...     trial = Path("race", name, "study_0", "ogbg_jax", "trial_1")
        ...     trial.mkdir(parents=True)
        ...     log = f"score,validation/mean_average_precision\\n{seconds},0.3\\n"
        ...     _ = (trial / "eval_measurements.csv").write_text(log)
        >>> scores = api.score(
        ...     submission_directory="race",
        ...     benchmark_version="v0.6",
        ...     self_tuning_ruleset=True,
        ...     workloads=["ogbg"],
        ...     quiet=True,
        ... )
        >>> scores.leaderboard[["submission", "rank", "score"]].round(2)
          submission  rank  score
        0       fast     1    1.0
        1       slow     2    0.5
    """
    config = ScoreConfig.from_keywords(flags)

    from algorithmic_efficiency.scoring import pipeline

    with terminal.reporting(quiet):
        board = pipeline.run(config)
    has_report = config.compute_performance_profiles and config.report
    return Scores(board, config.output_path.absolute() / pipeline.REPORT if has_report else None)
