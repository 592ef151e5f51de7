"""The files of a comparison's results."""

from pathlib import Path

from algorithmic_efficiency.results.tuned import BASELINE

from .. import drawing, exports, report
from ..csv_text import as_csv
from ..pipeline import REPORT, write_output
from ..sweep.outputs import table_as_csv
from . import figures, speedups, wording
from .board import ALL, Board

_HEADER = (
    *("submission", "workload", "speedup", "low", "high", "step_cost", "bound"),
    *("state_size", "is_tuned"),
)


def write(board: Board, folder: Path) -> Path:
    """Writes the tables, the figures and the report, and returns the report's path."""
    for name, standings in (("compare", board.asked), ("leaderboard", board.ranking)):
        rows = [
            (
                *(standing.name, workload, found.value, found.low, found.high),
                *(standing.ratio(workload, "step_cost"), found.bound),
                *(standing.ratio(workload, "optimizer_state_bytes"), standing.is_tuned),
            )
            for standing in standings
            for workload, found in standing.speedups.items()
        ]
        write_output(folder / f"{name}.csv", as_csv(_HEADER, rows))
    tables = {"By workload": wording.by_workload(board), "Leaderboard": wording.leaderboard(board)}
    latex = exports.latex_tables(["Speed-ups over tuned AdamW, in training data."], tables)
    write_output(folder / "compare.tex", latex)
    compared = board.compared
    # The baseline comes last, since it has its whole ladder.
    for results in (*compared.submissions, *compared.rivals, compared.baseline):
        if results.name in compared.computed:
            results.write(folder / "tuned")

    names = list(dict.fromkeys([BASELINE, *(standing.name for standing in board.asked)]))
    line_styles = {name: drawing.line_style(place) for place, name in enumerate(names)}
    styles = {
        name: {"color": colour, "linestyle": drawing.DASHES[dash]}
        for name, (colour, dash) in line_styles.items()
    }
    with drawing.styled():
        shown = [
            (chart, drawing.picture(chart.figure, f"figures/{chart.name}"))
            for chart in figures.draw(board, styles)
        ]
    for chart, picture in shown:
        write_output(folder / f"{picture.stem}.pdf", picture.pdf)
        write_output(folder / f"{picture.stem}.svg", picture.svg)
        write_output(folder / f"{picture.stem}.csv", table_as_csv(chart.data))
    page = report.fill(
        "comparison/report.html",
        board=board,
        compared=compared,
        tables=tables,
        shown=shown,
        styles=line_styles,
        latex_lines=latex.splitlines(),
        wording=wording,
        everything=ALL,
        allowance=2**speedups.TUNING_DEVIATION - 1,
    )
    write_output(folder / REPORT, page)
    return folder / REPORT
