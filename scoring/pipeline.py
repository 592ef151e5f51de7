"""The whole of `algoeff score`: read, check, score, write, print."""

import logging
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.rules import targets_file

from . import (
    benchmark,
    checks,
    console,
    csv_files,
    exports,
    folders,
    leaderboard,
    saved,
    times,
)
from .findings import Findings, Kind, Level, describe
from .leaderboard import Leaderboard

_log = logging.getLogger(__name__)

REPORT = "report.html"
_WARNINGS = "warnings.txt"
_ITEMS_SHOWN = 4
_ITEMS_SHOWN_IF_STRICT = 20


def run(config: ScoreConfig) -> Leaderboard:
    """Scores the logs, writes the results into the output folder, and prints the leaderboard."""
    board, parsed = _score(config)
    written = set()
    for name, content in _outputs(board):
        write_output(config.output_path / name, content)
        written.add(name)
    if config.save_path:
        write_output(config.save_path, parsed)

    for kind, items in board.findings:
        # The note on intervals, or on the missing competitor, already covers a single study.
        if kind.level is not Level.NOTE and kind is not Kind.ONE_STUDY:
            rest = f", in {config.output_path / _WARNINGS}"
            _log.warning("%s", describe(kind, items, _ITEMS_SHOWN, rest))
    if stale := [n for n in ("scores.csv", REPORT) if n not in written and _exists(config, n)]:
        _log.warning("Left from an earlier scoring in %s: %s", config.output_path, ", ".join(stale))

    terminal.show(f"{console.render(board)}\n")
    folder = terminal.plain(config.output_path.absolute())
    if REPORT in written:
        terminal.show(f"Report: {Path(folder, REPORT)}")
    elif config.compute_performance_profiles:
        terminal.show(f"Results: {folder}")
    else:
        terminal.show(
            f"Results: {folder} (add --compute_performance_profiles for tables and the report)"
        )
    return board


def _exists(config: ScoreConfig, name: str) -> bool:
    return (config.output_path / name).exists()


def _score(config: ScoreConfig) -> tuple[Leaderboard, str]:
    """Returns the leaderboard, and the parsed logs if they are to be saved."""
    findings = Findings()
    path = config.targets_path
    file = targets_file.read(path, rules.default_goal) if path else None
    for phrase in file.ignored if file else ():
        findings.add(Kind.IGNORED, phrase)
    if config.load_path:
        if config.logs_path or config.include_submissions or config.exclude_submissions:
            unused = "--submission_directory and the filters are unused"
            _log.warning("Scoring all of %s: %s.", config.load_path, unused)
        pool = saved.load(config.load_path, findings)
    else:
        metrics = {name: entry.metric or "" for name, entry in file.entries.items()} if file else {}
        pool = folders.read_pool(config, metrics, findings)
    # Before the checks add findings that depend on today's flags.
    parsed = saved.dumps(pool, findings) if config.save_path else ""

    resolved = benchmark.resolve(pool, config, file)
    results = times.workload_results(pool, resolved.goals, resolved.trial_budgets)
    checks.check(pool, resolved, results, config.score_on, findings)
    violations = [(kind, items) for kind, items in findings if kind.level is Level.VIOLATION]
    if config.strict and violations:
        lines = [describe(kind, items, _ITEMS_SHOWN_IF_STRICT) for kind, items in violations]
        raise InputError(
            "\n".join([f"The logs fail --strict. {resolved}.", *lines])
            + "\nCorrect them, or score them without --strict."
        )
    board = Leaderboard(
        pool=pool, benchmark=resolved, config=config, results=results, findings=findings
    )
    return leaderboard.build(board), parsed


def _outputs(board: Leaderboard) -> Iterator[tuple[str, str | bytes]]:
    config = board.config
    if not config.load_path:
        for name, summary in csv_files.summaries(board):
            yield f"{name}_summary.csv", summary
    warned = any(kind.level is not Level.NOTE for kind, _ in board.findings)
    if warned or _exists(config, _WARNINGS):
        yield _WARNINGS, "".join(f"{describe(kind, items)}\n" for kind, items in board.findings)
    if config.save_results:
        yield "speedups.csv", csv_files.speedups(board)
    if not config.compute_performance_profiles:
        return
    yield "time_to_targets.csv", csv_files.times(board, "seconds")
    yield "steps_to_targets.csv", csv_files.times(board, "steps")
    if board.ranking:
        yield "scores.csv", csv_files.scores(board)
        yield "performance_profile_score.csv", csv_files.performance_profiles(board)
    yield "leaderboard.md", exports.markdown(board)
    yield "leaderboard.tex", exports.latex(board)
    yield "leaderboard.json", exports.as_json(board)
    if config.report:
        # Importing matplotlib takes about as long as scoring the whole competition.
        from . import figures, report

        drawn = figures.draw(board)
        for picture in drawn.all():
            yield f"{picture.stem}.pdf", picture.pdf
            yield f"{picture.stem}.svg", picture.svg
        for shown in (one for own in drawn.diagnostics.values() for one in own):
            yield f"{shown.picture.stem}.csv", shown.csv
        yield REPORT, report.render(board, drawn)


def write_output(path: Path, content: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another --output_dir."
        ) from None
