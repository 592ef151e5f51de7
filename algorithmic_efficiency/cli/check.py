"""Tries a submission for about a minute, and says what would go wrong in a long run.

  algoeff check --submission_path=my_optimizer

It trains on a mini workload, on two CPU ranks or devices, and resumes in new processes. The exit
status is 0 without findings, and 1 with any.
"""

import functools
import signal
import sys
import tempfile
from pathlib import Path

from absl import flags

from algorithmic_efficiency import rules
from algorithmic_efficiency.cli import run
from algorithmic_efficiency.config import JAX_LAYOUTS, RunConfig
from algorithmic_efficiency.errors import InputError, require_extra, unknown_name
from algorithmic_efficiency.io.terminal import plain
from algorithmic_efficiency.loading import registry


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)

    text("submission_path", None, "Required. A .py file, a folder, or a bundled algorithm's name.")
    choice("framework", None, list(registry.FRAMEWORKS), "Default: each that the path has.")
    choice("tuning_ruleset", None, rules.RULESETS, "Default: external if there is a search space.")
    text("tuning_search_space", None, "A JSON file. Default: the one beside the submission.")
    text("workload", "mnist_mini", "The mini workload to train on.")
    choice("jax_layout", "auto", JAX_LAYOUTS, "pmap adds a device axis. auto reads the source.")
    flags.DEFINE_integer(
        "timeout",
        120,
        "Seconds after which one call counts as hung, and slow training is cut short.",
        lower_bound=1,
        upper_bound=86_400,
        flag_values=values,
    )


def main(values: flags.FlagValues) -> int:
    if not values.submission_path:
        raise InputError("Missing --submission_path. See `algoeff check --help`.")
    if values.workload not in (minis := rules.version("mini").goals):
        raise unknown_name("mini workload", values.workload, minis)
    from algorithmic_efficiency.check import examination, results, subject

    subjects = subject.find(
        values.submission_path, values.framework, values.tuning_ruleset, values.tuning_search_space
    )
    lacking = {s.framework: error for s in subjects if (error := _not_installed(s.framework))}
    if len(lacking) == len(subjects):
        raise next(iter(lacking.values()))

    # As an exception, so that the processes and the scratch folder go too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    every: list[results.Result] = []
    with tempfile.TemporaryDirectory(prefix="algoeff-check-") as scratch:
        data = examination.data_dir(registry.workload(values.workload), Path(scratch))
        base = _config(values, scratch, data)
        for one in subjects:
            tuning = f"first point of {one.space}" if one.space else "self-tuning"
            print(plain(f"{one.file}: {one.framework}, {values.workload}, {tuning}"), flush=True)
            if error := lacking.get(one.framework):
                found = dict.fromkeys(results.CHECKS, results.not_checked(str(error)))
            else:
                found = examination.examine(one, base, values.timeout)
            print(results.lines(found), end="\n\n", flush=True)
            every += found.values()
    print(results.tally(every))
    return int(any(result.status == "FINDING" for result in every))


def _not_installed(framework: str) -> InputError | None:
    try:
        require_extra(framework, f"A {framework} submission", *registry.FRAMEWORKS[framework])
    except InputError as error:
        return error
    return None


def _config(values: flags.FlagValues, scratch: str, data_dir: Path) -> RunConfig:
    """The runner's defaults, with what all frameworks share."""
    return run.config_with(
        **{name: values[name].value for name in ("submission_path", "workload", "jax_layout")},
        experiment_dir=scratch,
        experiment_name="whole",
        data_dir=str(data_dir),
        # Each examination replaces it.
        framework="pytorch",
    )
