"""The report's diagnostics and costs: those of the trials that its learning curves show."""

import logging
from typing import TYPE_CHECKING, Any, NamedTuple

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain
from algorithmic_efficiency.results import diagnostics, eval_log, layout, stored_files

from . import drawing
from .csv_text import as_csv
from .leaderboard import Leaderboard
from .trials import Trial

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)


class Shown(NamedTuple):
    title: str
    caption: str
    picture: drawing.Picture
    csv: str


def draw(board: Leaderboard, workload: str, file_name: str) -> list[Shown]:
    """Returns one workload's figures. Call it inside `drawing.styled()`."""
    config = board.config
    trials = {
        name: cell.median_trial(config.score_on, config.trial_rule).trial
        for name in board.submissions[: drawing.MAX_LINES]
        if (cell := board.results.get((name, workload)))
    }
    # Official logs have neither, and scoring them should not wait for pandas.
    if not any(trial.costs or trial.record.harness for trial in trials.values()):
        return []
    import pandas as pd

    from . import diagnostic_figures

    logs = [_read(trial).assign(submission=name) for name, trial in trials.items()]
    steps = pd.concat([log for log in logs if len(log)] or [pd.DataFrame()], ignore_index=True)
    spent = pd.DataFrame({"submission": name, **trial.costs} for name, trial in trials.items())
    styles = {name: drawing.line_style(board.submissions.index(name)) for name in trials}
    colours = {name: colour for name, (colour, _) in styles.items()}
    dashes = {name: drawing.DASHES[dash] for name, (_, dash) in styles.items()}
    return [
        Shown(
            chart.title,
            chart.caption,
            drawing.picture(chart.figure, f"figures/{chart.name}_{file_name}"),
            as_csv(list(chart.data), chart.data.astype(object).to_numpy().tolist()),
        )
        for chart in diagnostic_figures.draw(steps, spent, colours, dashes=dashes)
    ]


def _read(trial: Trial) -> "pd.DataFrame":
    """Returns the diagnostics in a trial's log. No score rests on them, so damage only warns."""
    import pandas as pd

    found: dict[str, Any] = {}
    if trial.folder and (path := trial.folder / layout.FULL_LOG).is_file():
        try:
            content = stored_files.read_bytes(path, eval_log.FULL_LOG_LIMIT_MIB)
            if diagnostics.PREFIX in stored_files.decode(content, path).partition("\n")[0]:
                found = eval_log.parse_full_log(content, path)[0]
        except InputError as error:
            _log.warning("The report lacks the diagnostics of %s. %s", plain(trial.label), error)
    if "global_step" not in found:
        return pd.DataFrame()
    wanted = [name for name in found if name.startswith(diagnostics.PREFIX)]
    table = pd.DataFrame({name: found[name] for name in ("global_step", *wanted)})
    return table.dropna(subset="global_step")
