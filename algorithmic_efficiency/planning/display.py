"""A plan as a person reads it."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.memory.job import GIB
from algorithmic_efficiency.planning import datasets
from algorithmic_efficiency.planning.datasets import Dataset
from algorithmic_efficiency.planning.plan import Entry, Plan
from algorithmic_efficiency.planning.runner import jax_variables
from algorithmic_efficiency.planning.timing import Timing

_WIDTH = 100


def describe(plan: Plan) -> str:
    """Returns the plan's tables, what would make it cheaper, and the commands that carry it out."""
    sections = (_heading, _memory, _time, _disk, _savings, _commands)
    return "\n\n".join(filter(None, ("\n".join(section(plan)) for section in sections)))


def _heading(plan: Plan) -> Iterator[str]:
    shared, config, studies = plan.study.shared, plan.config, plan.study.num_studies
    yield _prose(
        f"{', '.join(one.name for one in plan.study.competitors)}: {shared.framework} on "
        f"{config.devices} x {config.device} with {plan.device_bytes / GIB:.3g} GiB, "
        f"{'self-tuning' if shared.tuning_ruleset == 'self' else 'external tuning'}, version "
        f"{shared.benchmark_version}, {studies} {'study' if studies == 1 else 'studies'}"
    )


def _memory(plan: Plan) -> Iterator[str]:
    yield (
        f"Memory of a device in GiB, estimated on a simulated one. "
        f"A peak of up to {plan.limit_bytes / GIB:.3g} fits."
    )
    columns = {
        "batch": "batch_size",
        "micro-batches": "micro_batches",
        "state": "state_gib",
        "training": "training_gib",
        "evaluation": "evaluation_gib",
        "fits": "fits",
    }
    yield _table(plan, columns | ({"measured": "measured_peak_gib"} if _timings(plan) else {}))
    for entry in plan.entries:
        if problem := plan.problem(entry):
            yield _prose(f"{entry.submission} on {entry.rules.spec.name}: {problem}")


def _time(plan: Plan) -> Iterator[str]:
    timings = _timings(plan)
    yield "Hours if every trial uses its whole budget. Evaluations and start-up come on top."
    header = ["submission", "workload", "trials", "a trial", "worst case"]
    rows = []
    for entry in plan.entries:
        hours, steps = plan.trial_hours(entry), entry.rules.budget.steps
        cells = [plan.trials(entry), hours or f"{steps:,} steps", plan.worst_case_hours(entry)]
        cells += [entry.step_s, entry.needed_scale] if timings else []
        rows.append([entry.submission, entry.rules.spec.name, *map(_cell, cells)])
    yield terminal.table(header + (["measured s/step", "needs scale"] if timings else []), rows)
    if (total := _hours(plan, plan.entries)) is not None:
        yield f"In all {_duration(total)}, with one trial at a time."
    if sentence := _about_scale(plan):
        yield _prose(sentence)


def _about_scale(plan: Plan) -> str | None:
    suggested, version = plan.suggested_scale, plan.entries[0].rules.version
    if any(entry.rules.budget.counts_steps for entry in plan.entries):
        return None
    count, model = version.hardware
    start = f"The budgets are for {count} x {model}, and these hours for --budget_scale="
    start += f"{plan.budget_scale:g}."
    if suggested is None:
        return f"{start} To get a suggestion for it, pass --time_steps."
    if timings := _timings(plan):
        return (
            f"{start} At the pace measured on {timings[0].device_name}, without reading data, "
            f"{suggested:g} takes every timed workload to its step hint with 10% to spare."
        )
    return (
        f"{start} No step was timed, so {suggested:g} is a guess, which takes a device to be as "
        f"fast as one {model}. On the machine with the GPU, this command measures it."
    )


def _disk(plan: Plan) -> Iterator[str]:
    if data := _datasets(plan.entries):
        yield "Disk in GB, estimated from published sizes."
        rows = [
            (name, *map(_cell, (one.download_gb, one.preparing_gb, one.kept_gb)), one.origin)
            for name, one in data.items()
        ]
        yield terminal.table(("dataset", "download", "while preparing", "kept", "from"), rows)
        download, kept = _download_and_kept(data.values())
        most = kept + max(one.preparing_gb - one.kept_gb for one in data.values())
        yield _prose(
            f"In all {_cell(download)} GB to download and {_cell(kept)} GB to keep. Preparing "
            f"needs up to {_cell(most)} GB, if each download that is not kept is deleted in turn."
        )
    yield f"The trials' checkpoints take about {_cell(_checkpoints_gb(plan))} GB."


def _savings(plan: Plan) -> Iterator[str]:
    rows = [*_smaller_studies(plan)]
    if any(entry.trials_per_study > 1 for entry in plan.entries):
        rows += [
            ("--stop_when_beaten", "the rest of each trial that another of its study has beaten")
        ]
    rows += [
        ("--validation_only", "the train and test evaluations, and training to the test target"),
        (
            "--nosave_checkpoints",
            f"{_cell(_checkpoints_gb(plan))} GB, but a stopped trial restarts",
        ),
    ]
    yield "What each of these flags of `algoeff study` would spare, by itself."
    yield terminal.table(("flag", "spares"), rows)


def _smaller_studies(plan: Plan) -> Iterator[tuple[str, str]]:
    if (total := _hours(plan, plan.entries)) is None:
        return
    studies, suite = plan.study.num_studies, rules.SUITES["qualification"]
    is_tuned = plan.study.shared.tuning_ruleset == "external"

    def spares(left: float) -> str:
        return f"{_cell(total - left)} h, leaving {_cell(left)}"

    chosen = [entry for entry in plan.entries if entry.rules.spec.name in (suite.workloads or ())]
    has_all = {entry.rules.spec.name for entry in chosen} == set(suite.workloads or ())
    if has_all and len(chosen) < len(plan.entries):
        fewer = plan.config.num_studies or (is_tuned and suite.external_studies) or studies
        before = _download_and_kept(_datasets(plan.entries).values())
        after = _download_and_kept(_datasets(chosen).values())
        yield (
            f"--workloads={suite.name}",
            f"{spares((_hours(plan, chosen) or 0) * fewer / studies)}; "
            f"{_cell(before[0] - after[0])} GB of downloads, {_cell(before[1] - after[1])} GB kept",
        )
    if is_tuned:
        factor = plan.entries[0].rules.version.self_tuning_factor
        left = studies * factor * sum(plan.trial_hours(entry) or 0 for entry in plan.entries)
        if left < total:
            yield "--tuning_ruleset=self", spares(left)
    if studies > 1:
        yield "--num_studies=1", spares(total / studies)


def _commands(plan: Plan) -> Iterator[str]:
    config, first_users = plan.config, {}
    for entry in reversed(plan.entries):
        first_users[entry.rules.spec.dataset] = entry.rules.spec.name
    is_possible = all(map(plan.fits, plan.entries))
    yield "To carry it out:" if is_possible else "Once every workload fits, or is left out:"
    for name, data in _datasets(plan.entries).items():
        source = " --source=FOLDER" if data.is_manual else ""
        folder = _flags({"data_dir": config.data_dir})[0]
        yield terminal.plain(
            f"  algoeff data prepare --workload={first_users[name]}{source} {folder}"
        )
    counts = {entry.estimate.micro_batches for entry in plan.entries if entry.estimate}
    options = config.study_options() | {
        "micro_batches": None if counts == {1} else config.micro_batches,
        "budget_scale": None if plan.budget_scale == 1 else plan.budget_scale,
        "ranks": config.devices if config.devices > 1 else None,
        "experiment_dir": "runs/study",
    }
    variables = [f"{name}={value}" for name, value in jax_variables(plan).items()]
    lines = [" ".join([*variables, "algoeff study"])]
    for flag in _flags(options):
        if len(lines[-1]) + len(flag) > _WIDTH - 6:
            lines.append("   ")
        lines[-1] += f" {flag}"
    yield " \\\n".join(terminal.plain(f"  {line}") for line in lines)


def _flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no{name}")
        elif isinstance(value, list | dict):
            flags.append(f"--{name}=FILE.json")
        elif value is not None:
            several = value if isinstance(value, tuple) else [value]
            texts = [f"{one:g}" if isinstance(one, float) else str(one) for one in several]
            for text in texts if name == "hparams" else [",".join(texts)]:
                # The command expands a leading ~ itself.
                is_plain = shlex.quote(rest := text.removeprefix("~")) == rest
                flags.append(f"--{name}={text if is_plain else shlex.quote(text)}")
    return flags


def _timings(plan: Plan) -> list[Timing]:
    return [entry.timing for entry in plan.entries if isinstance(entry.timing, Timing)]


def _datasets(entries: Iterable[Entry]) -> dict[str, Dataset]:
    specs = (entry.rules.spec for entry in entries)
    return {spec.dataset: data for spec in specs if (data := datasets.of(spec))}


def _download_and_kept(data: Iterable[Dataset]) -> tuple[float, float]:
    sizes = [(one.download_gb, one.kept_gb) for one in data]
    return float(sum(size[0] for size in sizes)), float(sum(size[1] for size in sizes))


def _hours(plan: Plan, entries: Iterable[Entry]) -> float | None:
    hours = [plan.worst_case_hours(entry) for entry in entries]
    return None if None in hours else sum(filter(None, hours))


def _checkpoints_gb(plan: Plan) -> float:
    return sum(filter(None, map(plan.checkpoints_gb, plan.entries)))


def _table(plan: Plan, columns: dict[str, str]) -> str:
    keys = "submission", "workload", *columns.values()
    rows = [[_cell(row[key]) for key in keys] for row in plan.rows()]
    return terminal.table(("submission", "workload", *columns), rows)


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _duration(hours: float) -> str:
    return f"{_cell(hours)} h" + (f", or {hours / 24:,.0f} days" if hours >= 72 else "")


def _prose(text: str) -> str:
    text = terminal.plain(" ".join(text.split()))
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
