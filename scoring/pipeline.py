"""The whole of `algoeff score`: read, check, score, write, print."""

import logging
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import (
    benchmark,
    checks,
    console,
    csv_files,
    exports,
    folders,
    leaderboard,
    saved,
    targets,
    times,
)
from .findings import Findings, Kind, Level, describe
from .leaderboard import Leaderboard
from .options import Options

_log = logging.getLogger(__name__)

REPORT = "report.html"
_WARNINGS = "warnings.txt"
_ITEMS_SHOWN = 4
_ITEMS_SHOWN_IF_STRICT = 20


def run(options: Options) -> Leaderboard:
    board, parsed = _score(options)
    written = set()
    for name, content in _outputs(board):
        _write(options.output_dir / name, content)
        written.add(name)
    if options.save_results_to:
        _write(options.save_results_to, parsed)

    for kind, items in board.findings:
        # The note on intervals, or on the missing rival, already covers a single study.
        if kind.level is not Level.NOTE and kind is not Kind.ONE_STUDY:
            rest = f", in {options.output_dir / _WARNINGS}"
            _log.warning("%s", describe(kind, items, _ITEMS_SHOWN, rest))
    if stale := [n for n in ("scores.csv", REPORT) if n not in written and _exists(options, n)]:
        _log.warning("Left from an earlier scoring in %s: %s", options.output_dir, ", ".join(stale))

    print(console.render(board), end="\n\n")
    folder = plain(options.output_dir.absolute())
    if REPORT in written:
        print(f"Report: {Path(folder, REPORT)}")
    elif options.compute_performance_profiles:
        print(f"Results: {folder}")
    else:
        print(f"Results: {folder} (add --compute_performance_profiles for tables and the report)")
    return board


def _exists(options: Options, name: str) -> bool:
    return (options.output_dir / name).exists()


def _score(options: Options) -> tuple[Leaderboard, str]:
    """The leaderboard, and the parsed logs if they are to be saved."""
    findings = Findings()
    path = options.workload_targets
    file = targets.read_file(path, findings) if path else None
    if options.load_results_from:
        pool = saved.load(options.load_results_from, findings)
    else:
        metrics = {name: target.metric for name, target in file.targets.items()} if file else {}
        pool = folders.read_pool(options, metrics, findings)
    # Before the checks add findings that depend on today's flags.
    parsed = saved.dumps(pool, findings) if options.save_results_to else ""

    rules = benchmark.settle(pool, options, file)
    cells = times.cells(pool, rules.targets)
    checks.check(pool, rules, cells, findings)
    breaches = [(kind, items) for kind, items in findings if kind.level is Level.BREACH]
    if options.strict and breaches:
        lines = [describe(kind, items, _ITEMS_SHOWN_IF_STRICT) for kind, items in breaches]
        raise InputError(
            "\n".join([f"The pool fails --strict. {rules}.", *lines])
            + "\nCorrect the pool, or score it without --strict."
        )
    board = Leaderboard(pool=pool, benchmark=rules, options=options, cells=cells, findings=findings)
    return leaderboard.build(board), parsed


def _outputs(board: Leaderboard) -> Iterator[tuple[str, str | bytes]]:
    options = board.options
    if not options.load_results_from:
        for name, summary in csv_files.summaries(board):
            yield f"{name}_summary.csv", summary
    warned = any(kind.level is not Level.NOTE for kind, _ in board.findings)
    if warned or _exists(options, _WARNINGS):
        yield _WARNINGS, "".join(f"{describe(kind, items)}\n" for kind, items in board.findings)
    if options.save_speedups:
        yield "speedups.csv", csv_files.speedups(board)
    if not options.compute_performance_profiles:
        return
    yield "time_to_targets.csv", csv_files.times(board, "seconds")
    yield "steps_to_targets.csv", csv_files.times(board, "steps")
    if board.standings:
        yield "scores.csv", csv_files.scores(board)
        yield "performance_profile_score.csv", csv_files.performance_profiles(board)
    yield "leaderboard.md", exports.markdown(board)
    yield "leaderboard.tex", exports.latex(board)
    yield "leaderboard.json", exports.as_json(board)
    if options.report:
        # Importing matplotlib takes about as long as scoring the whole competition.
        from . import figures, report

        drawn = figures.draw(board)
        for picture in drawn.all():
            yield f"{picture.stem}.pdf", picture.pdf
            yield f"{picture.stem}.svg", picture.svg
        yield REPORT, report.render(board, drawn)


def _write(path: Path, content: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another --output_dir."
        ) from None
