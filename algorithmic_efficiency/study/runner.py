"""From a study's plan to finished trials: checks the plan, records it, and runs what remains."""

import dataclasses
import functools
import logging

from algorithmic_efficiency.config.study import ManyTrialsOptions
from algorithmic_efficiency.launch import claims, idle_cards, local, slots, slurm
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.local import Job
from algorithmic_efficiency.results import identity
from algorithmic_efficiency.results.identity import Identity
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.study import display, preflight, statuses
from algorithmic_efficiency.study.pace import PaceWatch
from algorithmic_efficiency.study.plan import StudyPlan
from algorithmic_efficiency.study.statuses import Statuses
from algorithmic_efficiency.study.store import StudyRecord, StudyStore, TrialStatus
from algorithmic_efficiency.study.sweep_plan import SweepPlan
from algorithmic_efficiency.training import log_repair

_log = logging.getLogger(__name__)


class StudyRunner:
    """Runs a plan on this machine or on Slurm, as `options` say.

    `launcher` starts the trials that run here, and the checks that come before any study.
    With `is_brief`, only the trials that fail are announced.
    """

    def __init__(
        self,
        plan: StudyPlan,
        options: ManyTrialsOptions,
        launcher: Launcher,
        *,
        is_brief: bool = False,
    ) -> None:
        self._is_brief = is_brief
        self._plan, self._options, self._launcher = plan, options, launcher
        self.store, self._pace = StudyStore(plan.folder), PaceWatch(plan)
        self._configs = {path: task.config for path, task in plan.trials.items()}
        shared, ranks, cores = plan.shared, options.ranks, options.cores_per_trial
        self._slots = [slots.Slot()]
        if options.slurm:
            self._sbatch = slurm.sbatch_options(
                options.slurm_options, shared.framework, ranks, cores, shared.device
            )
        else:
            self._slots = slots.divide(shared.device, ranks, cores, options.parallel)
            cores = len(self._slots[0].cores)
            self._all_slots = slots.divide(shared.device, ranks, options.cores_per_trial, None)
        self._settings = Identity(
            command=plan.command,
            framework=shared.framework,
            tuning_ruleset=shared.tuning_ruleset,
            num_tuning_trials=shared.num_tuning_trials,
            hparams=list(shared.hparams),
            benchmark_version=shared.benchmark_version,
            rng_seed=shared.rng_seed or 0,
            device=shared.device,
            torch_compile=shared.torch_compile,
            precision=next(iter(plan.workloads.values())).precision,
            micro_batches=shared.micro_batches,
            ranks=ranks,
            jax_process_per_device=options.jax_process_per_device and shared.framework == "jax",
            cores_per_trial=cores,
            slurm=options.slurm,
        )

    def describe_plan(self) -> str:
        """Returns a table of the trials that remain, with their worst-case cost."""
        options, plan = self._options, self._plan
        at_once = options.parallel if options.slurm else len(self._slots)
        remaining = self._remaining(statuses.read(self.store, self._configs))
        if isinstance(plan, SweepPlan):
            return display.describe_sweep(plan, remaining, options.ranks, at_once)
        return display.describe_plan(plan, remaining, options.ranks, at_once)

    def check(self, may_convert: bool = False) -> StudyRecord:
        """Raises InputError if the study cannot run or would not fit what is there. Writes nothing.

        The quickest checks come first. `may_convert` allows converting an official data folder.
        """
        plan, options, launcher = self._plan, self._options, self._launcher
        record = StudyRecord(
            settings=self._settings, submissions={}, workloads={}, trials=[*map(str, plan.trials)]
        )
        plan.shared.check_installed()
        self.store.check(record)
        record.workloads.update(preflight.identify_workloads(plan, may_convert))
        _log.info("Checking the submissions.")
        slot, ranks = self._slots[0], options.ranks
        if not options.slurm:
            idle_cards.warn(plan.shared, launcher, slot)
        for competitor in plan.competitors:
            found = preflight.identify_submission(plan, competitor, launcher, slot, ranks)
            record.submissions[competitor.name] = found
        self.store.check(record)
        for owner, name, folder in preflight.code_folders(plan):
            preflight.check_dependencies(
                self.store.binding_dependencies(owner, name), owner, folder
            )
        known = self.store.read().submissions
        device = "cpu" if options.slurm else plan.shared.device
        for competitor in plan.competitors if options.smoke_test else ():
            name = competitor.name
            is_new = identity.changes(known.get(name, {}), record.submissions[name])
            if is_new or plan.has_untried_settings(competitor):
                preflight.smoke_test(
                    plan, competitor, launcher, slot, ranks, device, options.jax_process_per_device
                )
        return record

    def run(self, wait: bool = True, checked: StudyRecord | None = None) -> Statuses:
        """Runs the trials that are not done, and returns the status of all.

        Without `wait`, it returns as soon as Slurm has the jobs. `checked` is the result of
        `check` for an earlier plan of this command, with all of this one's submissions.
        """
        record = checked or self.check(may_convert=True)
        record = dataclasses.replace(record, trials=[*map(str, self._plan.trials)])
        with self.store.locked():
            # Another command may have added to the study during the checks.
            self.store.check(record)
            self.store.add(self._plan, record)
            self._statuses = statuses.read(self.store, self._configs, holds_lock=True)
            for path, status in self._statuses.items():
                self._note_if_slurm_ended(path, status)
                if status.state == "done" and status.summary:
                    log_repair.repair_finished(self.store.trial_folder(path), status.summary)
            jobs = [self._job(path, record) for path in self._remaining(self._statuses)]
            if self._options.slurm:
                self._send_to_slurm(jobs)
            else:
                self._run_here(jobs)
        if self._options.slurm and wait:
            sent = (path for path, s in self._statuses.items() if s.state in ("queued", "running"))
            configs = {path: self._configs[path] for path in sent}
            statuses.follow_slurm(self.store, configs, self._report)
        return self._statuses

    def statuses_if_complete(self) -> Statuses | None:
        """Returns the status of every trial, or None if `run` has anything to do or await."""
        now = statuses.read(self.store, self._configs)
        has_ended = all(status.state in ("done", "failed") for status in now.values())
        return now if has_ended and not self._remaining(now) else None

    def _remaining(self, now: Statuses) -> list[TrialPath]:
        states = ("waiting", "failed") if self._options.retry_failed else ("waiting",)
        return [path for path, status in now.items() if status.state in states]

    def _job(self, path: TrialPath, record: StudyRecord) -> Job:
        task = self._plan.trials[path]
        # A file that is edited while the study runs must not be mixed in either.
        source_hash = record.submissions[path.submission]["submission_hash"]
        config = dataclasses.replace(task.config, submission_hash=source_hash)
        self._statuses[path] = TrialStatus("queued" if self._options.slurm else "waiting")
        study = self.store.shared_dependencies(path.submission, path.workload)
        return Job(
            path,
            dataclasses.replace(task, config=config, study=study),
            self.store.output_file(path),
            self._options.jax_process_per_device,
        )

    def _run_here(self, jobs: list[Job]) -> None:
        store = self.store

        def on_start(job: Job) -> None:
            store.note(job.trial, "running")
            self._report(job.trial, TrialStatus("running"))

        def on_exit(job: Job, exit_status: int) -> None:
            store.note_exit(job.trial, exit_status)
            self._report(job.trial, store.status(job.trial, job.task.config))

        ranks = self._options.ranks
        with claims.free_slots(self._all_slots, min(len(self._slots), len(jobs))) as free:
            local.run_jobs(
                jobs,
                self._launcher,
                free,
                ranks=ranks,
                on_start=on_start,
                on_exit=on_exit,
                while_running=lambda job: self._pace.look_at(job.trial),
            )

    def _send_to_slurm(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        for job in jobs:
            self.store.note(job.trial, "waiting")
        sent = slurm.submit(
            jobs,
            self.store.folder,
            self._sbatch,
            ranks=self._options.ranks,
            at_once=self._options.parallel,
            on_failure=functools.partial(StudyStore.note_exit, self.store),
        )
        for job, slurm_job in sent:
            self.store.note(job.trial, "queued", slurm_job=slurm_job)
        _log.info("Sent %d trial(s) to Slurm. They go on if this command ends.", len(jobs))

    def _note_if_slurm_ended(self, path: TrialPath, status: TrialStatus) -> None:
        """Notes a job that Slurm has killed, since the scorer does not ask Slurm."""
        if status.state == "failed" and status.slurm_job:
            self.store.note(path, "failed", status.detail, status.slurm_job)

    def _report(self, path: TrialPath, status: TrialStatus) -> None:
        self._note_if_slurm_ended(path, status)
        self._statuses[path] = status
        if status.state == "failed" or not self._is_brief:
            _log.info("%s", display.describe_change(path, self._statuses, self._plan))
        for doubt in status.summary.clock_warnings if status.summary and not self._is_brief else ():
            _log.warning("%s: %s", path, doubt)
        self._pace.look_at(path)
