"""Passes on a trial's warning that its pace is too slow, which would otherwise stay in its log."""

import contextlib
import logging
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.study.plan import StudyPlan
from algorithmic_efficiency.training import pace

_log = logging.getLogger(__name__)


class PaceWatch:
    """Warns once for each submission and workload."""

    def __init__(self, plan: StudyPlan) -> None:
        self._plan = plan
        self._rules = {rules.spec.name: rules for rules in plan.workloads.values()}
        self._warned: set[tuple[str, str]] = set()

    def look_at(self, path: TrialPath) -> None:
        """Reads the trial's evaluations so far. It may be running, or not have begun."""
        rules, folder = self._rules[path.workload], self._plan.folder / str(path)
        log, names = folder / layout.EVALUATION_LOG, (path.submission, path.workload)
        if self._plan.command != "study" or rules.budget.counts_steps or names in self._warned:
            return
        with contextlib.suppress(InputError, OSError):
            hardware = json_files.read(folder / layout.metadata_name(0), dict[str, Any])
            columns = eval_log.read_columns(log, rules.goal.metric)[0]
            pairs = zip(columns.get("score", ()), columns.get("global_step", ()), strict=True)
            rows = [{"score": score, "global_step": step} for score, step in pairs]
            if warning := pace.describe_shortfall(rules, rows, hardware):
                self._warned.add(names)
                _log.warning("%s: %s", path, warning)
