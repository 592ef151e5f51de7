"""One run, from its config to its table of results. Start reading here."""

import dataclasses
import functools
import gc
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.signals import StopRequest
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import finding, frameworks
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import identity, layout
from algorithmic_efficiency.results import summary as summaries
from algorithmic_efficiency.results.dependencies import SharedDependencies
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.training import display, hooks, log_repair, resolved_rules
from algorithmic_efficiency.training.context import RunContext, make_context, open_data
from algorithmic_efficiency.training.experiment import Experiment
from algorithmic_efficiency.training.process import RunProcess, garbage_collector_paused
from algorithmic_efficiency.training.profiler import profiling
from algorithmic_efficiency.training.provenance import Provenance
from algorithmic_efficiency.training.resolved_rules import ResolvedRules
from algorithmic_efficiency.training.trial import Trial
from algorithmic_efficiency.training.trial_spec import TrialSpec, select_trials

_log = logging.getLogger(__name__)


def run(
    config: RunConfig,
    inline: InlineSubmission | None = None,
    study: SharedDependencies | None = None,
) -> list[Path]:
    """Runs the trials of `config` one after another in this process, and returns their folders.

    Args:
        config: What to run.
        inline: A submission that has no file. `config.submission_path` is then only its name.
        study: For a trial of a study, the record of the code that the other trials have run.

    Raises:
        InputError: Before any earlier result has been touched.
        Interrupted: After a signal, once the running trial has saved a checkpoint.
    """
    given = inline or config.submission_path
    framework = frameworks.choose(config.framework, [given], [config.workload])
    config = dataclasses.replace(config, framework=framework)
    config.check_installed()
    with RunProcess(config, os.environ) as process:
        code = Provenance(process.tracker, study)
        code.watch_workload(config.workload)
        process.import_workload(config.workload)
        # What needs no framework is checked first, so that a typing mistake costs no wait.
        rules = resolved_rules.resolve(config)
        source = finding.find_source(given, config.framework)
        code.watch_submission(source, config)
        space = finding.find_search_space(
            source,
            config.tuning_ruleset,
            config.tuning_search_space,
            has_overrides=bool(config.hparams),
        )
        trials = select_trials(config, space)
        if process.is_only_rank and not config.append_timestamp:
            folder = layout.workload_folder(config, rules.spec.name)
            Experiment(folder, config, trials).check_is_free()
        prepared = open_data(config, rules.spec)
        if config.micro_batches == "auto":
            from algorithmic_efficiency.memory import auto

            count = auto.least_micro_batches(config, source, process.start_backend())
            config = dataclasses.replace(config, micro_batches=str(count))
        if _continues_uncompiled(config, rules):
            spec = dataclasses.replace(rules.spec, compile_by_default=False)
            rules = dataclasses.replace(rules, spec=spec)

        context = make_context(config, rules, prepared, source, code, process.start_backend())
        process.tracker.ignore_output(context.folder)
        code.check_against_study()
        process.silence_unless_reporting()
        _check_ranks_agree(context, trials)
        _log.info("%s", display.describe_run(context, space))
        return _run_trials(context, trials, process)


def _continues_uncompiled(config: RunConfig, rules: ResolvedRules) -> bool:
    """Release 0.1 did not compile a version's `also_compiled`. Its trials go on as they began."""
    is_default = config.torch_compile is None and rules.spec.base in rules.version.also_compiled
    if not (is_default and config.resume_last_run) or config.overwrite:
        return False
    trials = layout.workload_folder(config, rules.spec.name).glob("trial_*/")
    begun = filter(None, map(summaries.read, trials))
    return any(summary.identity.get("torch_compile") is False for summary in begun)


def _check_ranks_agree(context: RunContext, trials: Sequence[TrialSpec]) -> None:
    """Raises InputError if the nodes have different copies of the data, the code or the flags."""
    own = {**context.identity, "tuning_search_space": [trial.point for trial in trials]}
    for label, first, value in identity.changes(context.backend.gather(own)[0], own):
        raise InputError(
            f"The ranks disagree: {label} is {first} on rank 0, and {value} on rank "
            f"{context.backend.topology.rank}. Give every node the same files and flags."
        )


def _run_trials(
    context: RunContext, trials: Sequence[TrialSpec], process: RunProcess
) -> list[Path]:
    config, backend = context.config, context.backend
    experiment, stop = Experiment(context.folder, config, trials), StopRequest()
    begun: list[Summary] = []
    try:
        for summary in backend.on_first_rank(lambda: experiment.summaries(context)):
            folder = experiment.trial_folder(summary.trial)
            if summary.is_finished(config):
                backend.on_first_rank(
                    functools.partial(log_repair.repair_finished, folder, summary)
                )
                _log.info("Trial %d has already finished.", summary.trial)
                begun.append(summary)
                continue
            stop.raise_if_asked(backend.gather)
            if begun:
                backend.forget_compilations()
                gc.collect()
            _log.info("%s", display.describe_trial(summary))
            with profiling(context, folder, summary):
                with garbage_collector_paused():
                    trial = Trial(context, summary, folder, stop)
                # Only now, so that a submission that rejects its point costs no earlier result.
                backend.on_first_rank(experiment.claim)
                begun.append(summary)
                with process.running_trial(stop, on_failure_of_a_rank=trial.records.fail):
                    hooks.wrap("trial", trial.run)()
            # Frees the model before the next one is made.
            del trial
    finally:
        experiment.release()
        if begun:
            terminal.show(display.describe_results(context, begun))
    return [experiment.trial_folder(summary.trial) for summary in begun]
