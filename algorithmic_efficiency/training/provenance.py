"""Keeping the record of which code a trial runs: in its summary, as a copy, and in its study."""

import logging
from pathlib import Path

from algorithmic_efficiency.config import FRAMEWORKS, RunConfig
from algorithmic_efficiency.loading import finding, registry, workload_file
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.loading.tracking import Tracker
from algorithmic_efficiency.results import dependencies, layout, metadata
from algorithmic_efficiency.results.dependencies import SharedDependencies
from algorithmic_efficiency.results.summary import Summary

_log = logging.getLogger(__name__)


class Provenance:
    """One run's code.

    Args:
        tracker: Finds the dependencies.
        study: For a trial of a study, the record that it shares with the study's other trials.
    """

    def __init__(self, tracker: Tracker, study: SharedDependencies | None) -> None:
        self.tracker, self._study = tracker, study
        self._source: finding.Source | None = None

    def watch_workload(self, workload: str) -> None:
        """Call this before the workload that --workload names is imported."""
        registry.forget_own_workloads()
        if folder := registry.own_workload_folder(workload):
            self.tracker.watch_folder("workload", folder)
        elif registry.is_defined(workload):
            # Its folder may be the submission's too, so only what it imports counts as its own.
            self.tracker.watch_functions([workload_file.__file__], (), "workload")

    def watch_submission(self, source: finding.Source, config: RunConfig) -> None:
        """Call this before the submission is imported."""
        self._source = source
        self.tracker.add_packages(FRAMEWORKS[config.framework])
        if isinstance(source, InlineSubmission):
            self.tracker.add_packages(source.code.modules)
            self.tracker.watch_functions(source.code.files, source.code.imports)
        elif (file := finding.file_of(source)) is None:
            # An optimizer's module is recorded as it is imported.
            return
        elif registry.is_bundled_algorithm(folder := file.resolve().parent):
            self.tracker.add_bundled(sorted(folder.glob("*.py")))
        else:
            self.tracker.watch_folder("submission", folder)
            if file.parent.resolve() != folder:
                _log.warning("%s is a link, so its modules come from %s.", file, folder)

    def check_against_study(self) -> None:
        if self._study is not None:
            self.tracker.expect(self._study.read(), self._study.since, self._study.way_on)

    def check_against(self, earlier: list[Summary]) -> None:
        """Raises InputError if the code is not what these trials in the run's folder have run."""
        recorded: dependencies.Dependencies = {}
        for summary in earlier:
            recorded |= dependencies.additions(recorded, {d.label: d for d in summary.dependencies})
        since = "the experiment's earlier trials began"
        self.tracker.expect(recorded, since, "choose another --experiment_name")

    def update(self, summary: Summary, folder: Path) -> bool:
        """Adds what is new to `summary`, copies it into the trial's folder, and says if any was."""
        known = {one.label: one for one in summary.dependencies}
        new = dependencies.additions(known, self.tracker.found())
        if new and self._study is not None:
            self._study.extend(new)
        for one in new.values():
            if (content := self.tracker.content(one)) is not None:
                part = "other_modules" if one.kind == "outside" else one.owner
                _write(folder / layout.SOURCE / part / one.name, content)
        if not known and isinstance(self._source, InlineSubmission) and self._source.code.text:
            _write(
                folder / layout.SOURCE / "submission" / "cells.py", self._source.code.text.encode()
            )
        summary.dependencies = list((known | new).values())
        return bool(new)

    def describe_repository(self) -> dict[str, object]:
        """Returns the git commit of the user's submission, for the metadata."""
        if self._source and (file := finding.file_of(self._source)):
            folder = file.resolve().parent
            if registry.is_bundled_algorithm(folder):
                return {}
            return metadata.describe_users_repository(folder)
        return metadata.describe_users_repository(Path.cwd())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
