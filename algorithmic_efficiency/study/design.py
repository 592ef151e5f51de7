"""What a study consists of: its submissions, its workloads, and each trial's point and seed."""

import dataclasses
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import registry, submission
from algorithmic_efficiency.rules import search_space, seeds
from algorithmic_efficiency.training import goal_file
from algorithmic_efficiency.training.conditions import Conditions

SUITES = ("mini", "qualification", "full")
# Beside the submissions' folders.
BOOKS, SCORES = ".study", "scores"
MAX_JOBS = 100_000

_QUALIFICATION = ("criteo1tb", "ogbg", "wmt")
# The scorer would take these for something other than a submission's name.
_RESERVED = re.compile(
    rf"{SCORES}|(study|trial|checkpoint)_.*|.*\.(log|lock)|.*-\d{{4}}(-\d\d){{5}}", re.IGNORECASE
)


@dataclasses.dataclass(frozen=True)
class Entry:
    """A submission in the race."""

    name: str
    # What --submission_path gets.
    path: str
    # The points of each study. Empty under self-tuning.
    deals: Sequence[Sequence[search_space.Point]] = ()
    # Tells one search space from another, whatever the number of studies.
    space_hash: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One trial."""

    entry: Entry
    config: RunConfig
    # Its folder, inside the study's.
    key: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    folder: Path
    # What all trials share. Its rng_seed is the one from which theirs follow.
    template: RunConfig
    entries: Sequence[Entry]
    # By what --workload gets.
    workloads: Mapping[str, Conditions]
    studies: int

    def points_file(self, entry: Entry, study: int) -> Path:
        return self.folder / BOOKS / "points" / entry.name / f"study_{study}.json"

    def trials(self, entry: Entry) -> int:
        return len(entry.deals[0]) if entry.deals else 1

    def jobs(self) -> list[Job]:
        """Rivals take turns, so that a change in the machine's speed reaches them all."""
        most = max(map(self.trials, self.entries))
        return [
            self._job(entry, study, workload, trial)
            for study in range(self.studies)
            for trial in range(1, most + 1)
            for workload in self.workloads
            for entry in self.entries
            if trial <= self.trials(entry)
        ]

    def _job(self, entry: Entry, study: int, workload: str, trial: int) -> Job:
        name = self.workloads[workload].spec.name
        config = dataclasses.replace(
            self.template,
            submission_path=entry.path,
            workload=workload,
            experiment_dir=str(self.folder),
            experiment_name=f"{entry.name}/study_{study}",
            tuning_search_space=str(self.points_file(entry, study)) if entry.deals else None,
            num_tuning_trials=self.trials(entry),
            hparam_start_index=trial - 1,
            hparam_end_index=trial,
            # Not of the submission: rivals start from the same weights and see the same batches.
            rng_seed=seeds.derive_seed(
                self.template.rng_seed or 0, study, zlib.crc32(name.encode())
            ),
            resume_last_run=True,
        )
        key = f"{config.experiment_name}/{name}_{config.framework}/trial_{trial}"
        return Job(entry=entry, config=config, key=key)


def make(
    template: RunConfig, submissions: Sequence[str], workloads: Sequence[str], studies: int | None
) -> Design:
    """`workloads` may name suites. `studies` defaults to the number that the rules ask for."""
    names = _expand(workloads, template.benchmark_version)
    version = rules.version(template.benchmark_version or _common_version(names))
    template = _with_absolute_paths(dataclasses.replace(template, benchmark_version=version.name))
    if studies is None:
        qualifying = list(workloads) == ["qualification"] and template.tuning_ruleset == "external"
        studies = 1 if qualifying else version.studies
    if (count := studies * template.num_tuning_trials * len(names) * len(submissions)) > MAX_JOBS:
        raise InputError(
            f"That is {count:,} trials, over the limit of {MAX_JOBS:,}. Ask for fewer."
        )
    conditions = {
        name: goal_file.resolve(dataclasses.replace(template, workload=name)) for name in names
    }
    entries = [_entry(text, template, studies, version.studies) for text in submissions]
    _require_distinct("submissions", [entry.name for entry in entries], "Write one as NAME=PATH")
    _require_distinct("workloads", [c.spec.name for c in conditions.values()], "Rename one")
    return Design(
        folder=Path(template.experiment_dir),
        template=template,
        entries=entries,
        workloads=conditions,
        studies=studies,
    )


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _with_absolute_paths(config: RunConfig) -> RunConfig:
    paths = ("experiment_dir", "data_dir", "imagenet_v2_data_dir", "workload_targets")
    given = {name: getattr(config, name) for name in (*paths, "librispeech_tokenizer_vocab_path")}
    changes: dict[str, Any] = {name: path and _absolute(path) for name, path in given.items()}
    return dataclasses.replace(config, **changes)


def _require_distinct(kind: str, names: Sequence[str], remedy: str) -> None:
    # Some file systems ignore case.
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"Two {kind} are called {name!r}. {remedy}.")


def _expand(texts: Sequence[str], version_name: str | None) -> list[str]:
    names: list[str] = []
    for text in texts:
        if text == "qualification":
            names += _QUALIFICATION
        elif text in SUITES:
            version = rules.version("mini" if text == "mini" else version_name or "v0.6")
            names += [*version.scored, *version.held_out]
        elif text in registry.workloads():
            names.append(text)
        else:
            folder, colon, member = text.rpartition(":")
            if Path(text).expanduser().is_dir():
                names.append(_absolute(text))
            elif folder and Path(folder).expanduser().is_dir():
                names.append(_absolute(folder) + colon + member)
            else:
                raise unknown_name("workload or suite", text, [*SUITES, *registry.workloads()])
    return list(dict.fromkeys(names))


def _common_version(names: Sequence[str]) -> str:
    ruled = [name for name in names if name in rules.default_version(name).goals]
    for version in ("v0.6", "2026", "mini") if ruled else ("mini",):
        if set(ruled) <= rules.VERSIONS[version].goals.keys():
            return version
    raise InputError(
        "--workloads mixes minis and full-size workloads, which no benchmark version scores "
        "together. Give each kind an --experiment_dir of its own."
    )


def _entry(text: str, template: RunConfig, studies: int, studies_in_a_block: int) -> Entry:
    name, _, path = ("", "", text) if Path(text).expanduser().exists() else text.rpartition("=")
    file, space = submission.locate(path, template.framework)
    file = file.resolve()
    stands_for_folder = file.name in ("submission.py", f"{template.framework}_submission.py")
    name = name or (file.parent.name if stands_for_folder else file.stem)
    if not re.fullmatch(r"\w[\w.+ -]{0,99}", name) or _RESERVED.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a submission's folder. Write NAME=PATH, with a name of letters, "
            "digits, _ and - that is not 'scores' and does not start with 'study_' or 'trial_'."
        )
    path = str(file.parent if space else file)
    if template.tuning_ruleset == "self":
        if template.tuning_search_space:
            raise InputError("--tuning_ruleset=self allows no --tuning_search_space. Drop one.")
        return Entry(name, path)
    beside = file.with_name(submission.SEARCH_SPACE_FILE)
    if stands_for_folder and beside.is_file():
        space = beside
    elif template.tuning_search_space:
        space = Path(template.tuning_search_space).expanduser()
    else:
        raise InputError(
            f"{name} has no search space. Put it in a folder as submission.py, with "
            f"{submission.SEARCH_SPACE_FILE}; or pass --tuning_search_space=FILE.json, or "
            "--tuning_ruleset=self."
        )
    trials = template.num_tuning_trials
    deals = search_space.deal(space, trials, studies, studies_in_a_block, template.rng_seed or 0)
    return Entry(name, path, deals, f"{zlib.crc32(repr(deals[0]).encode()):08x}")
