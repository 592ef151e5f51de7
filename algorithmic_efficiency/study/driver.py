"""From a design to finished trials: checks it, records it, and runs what remains."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.study import local, preflight, slots, slurm, view
from algorithmic_efficiency.study.books import Books, Standing
from algorithmic_efficiency.study.design import Design, Job

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources:
    """Where and how trials run. Each field is the flag of the same name."""

    ranks: int
    cores_per_trial: int | None
    parallel: int | None
    slurm: bool
    slurm_options: Sequence[str]
    retry_failed: bool
    smoke_test: bool


class Driver:
    def __init__(self, design: Design, resources: Resources) -> None:
        self._design, self._resources = design, resources
        self._jobs, self.books = design.jobs(), Books(design.folder)
        template, ranks, cores = design.template, resources.ranks, resources.cores_per_trial
        self._slots = [slots.Slot()]
        if resources.slurm:
            self._sbatch = slurm.sbatch_options(
                resources.slurm_options, template.framework, ranks, cores
            )
        elif resources.slurm_options:
            raise InputError("--slurm_options is for --slurm. Add that, or drop it.")
        else:
            self._slots = slots.divide(template.device, ranks, cores, resources.parallel)
            cores = len(self._slots[0].cores)
        self._settings = {
            "--framework": template.framework,
            "--tuning_ruleset": template.tuning_ruleset,
            "--num_tuning_trials": template.num_tuning_trials,
            "--benchmark_version": template.benchmark_version,
            "--rng_seed": template.rng_seed,
            "--device": template.device,
            "--torch_compile": template.torch_compile,
            "--ranks": ranks,
            "--cores_per_trial": cores,
            "--slurm": resources.slurm,
        }

    def plan(self) -> str:
        resources = self._resources
        at_once = resources.parallel if resources.slurm else len(self._slots)
        return view.plan(self._design, self._remaining(self.standings()), resources.ranks, at_once)

    def standings(self, is_ours: bool = False) -> dict[str, Standing]:
        configs = {job.key: job.config for job in self._jobs}
        return standings(self.books, configs, is_running=not is_ours and self.books.is_locked())

    def _remaining(self, now: Mapping[str, Standing]) -> list[Job]:
        states = ("waiting", "failed") if self._resources.retry_failed else ("waiting",)
        return [job for job in self._jobs if now[job.key].state in states]

    def check(self, may_convert: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the facts of the submissions and of the workloads."""
        design, resources = self._design, self._resources
        self.books.check(design, self._settings, {}, {})
        workloads = preflight.workload_facts(design, may_convert)
        _log.info("Checking the submissions.")
        submissions = {
            entry.name: preflight.submission_facts(design, entry, resources.ranks)
            for entry in design.entries
        }
        converted = {k: facts for k, facts in workloads.items() if facts["the data's content hash"]}
        self.books.check(design, self._settings, submissions, converted)
        known = self.books.read()["submissions"]
        device = "cpu" if resources.slurm else design.template.device
        for entry in design.entries:
            if resources.smoke_test and known.get(entry.name) != submissions[entry.name]:
                preflight.smoke_test(design, entry, resources.ranks, self._slots[0], device)
        return submissions, workloads

    def run(self, wait: bool = True) -> dict[str, Standing]:
        """Returns how the trials stand afterwards."""
        design, resources, books = self._design, self._resources, self.books
        submissions, workloads = self.check(may_convert=True)
        with books.locked() as lock:
            # Another command may have added to the study during the checks.
            books.check(design, self._settings, submissions, workloads)
            books.enter(design, self._settings, submissions, workloads)
            now = self.standings(is_ours=True)
            # A file that is edited while the study runs must not be mixed in either.
            jobs = [
                _pinned(job, submissions[job.entry.name]["the source hash"])
                for job in self._remaining(now)
            ]
            now |= {job.key: Standing("queued" if resources.slurm else "waiting") for job in jobs}

            def changed(job: Job, standing: Standing | None = None) -> None:
                now[job.key] = standing or books.standing(job.key, job.config)
                view.progress(job.key, now)

            if not resources.slurm:
                local.run(
                    jobs, books, self._slots, ranks=resources.ranks, lock=lock, changed=changed
                )
                return now
            if jobs:
                slurm.submit(jobs, books, self._sbatch, resources.ranks, resources.parallel)
                _log.info("Sent %d trial(s) to Slurm. They go on if this command ends.", len(jobs))
        if wait:
            live = [job for job in self._jobs if now[job.key].state in ("queued", "running")]
            slurm.follow(live, books, changed)
        return now


def _pinned(job: Job, source_hash: str) -> Job:
    config = dataclasses.replace(job.config, submission_hash=source_hash)
    return dataclasses.replace(job, config=config)


def standings(
    books: Books, configs: Mapping[str, RunConfig | None], is_running: bool
) -> dict[str, Standing]:
    """The records, corrected for what has ended without being able to say so."""
    live = slurm.queue() if books.read()["settings"].get("--slurm") else None
    found = {}
    for key, config in configs.items():
        standing = books.standing(key, config)
        if standing.state == "running" and not is_running:
            standing = Standing("waiting", summary=standing.summary)
        found[key] = slurm.correct(standing, live, books)
    return found


def status(folder: Path) -> str:
    books = Books(folder)
    if not (keys := books.read()["trials"]):
        raise InputError(f"{folder} holds no study. Name a folder that `algoeff study` has used.")
    return view.status(standings(books, dict.fromkeys(keys), books.is_locked()), books)
