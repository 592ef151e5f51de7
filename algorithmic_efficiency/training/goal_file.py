"""A run's rules, with the goal from its --workload_targets file. The scorer reads the same file."""

import logging
from pathlib import Path

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.rules import targets_file
from algorithmic_efficiency.training import conditions
from algorithmic_efficiency.training.conditions import Conditions

_log = logging.getLogger(__name__)


def resolve(config: RunConfig) -> Conditions:
    spec = registry.workload(config.workload)
    if not config.workload_targets:
        return conditions.resolve(config, spec)
    path = Path(config.workload_targets).expanduser()
    file = targets_file.read(path, rules.default_goal)
    for phrase in file.ignored:
        _log.warning("Ignored: %s", phrase)
    return conditions.resolve(config, spec, lambda usual: file.goal_for_training(spec.name, usual))


def warn_if_calibrated_otherwise(config: RunConfig, data_hash: str) -> None:
    """A target says little about other data, or about a model of another size."""
    if not config.workload_targets:
        return
    path = Path(config.workload_targets).expanduser()
    recorded = targets_file.read(path, rules.default_goal).entries[config.workload].calibration
    then = recorded if isinstance(recorded, dict) else {}
    now = {
        "data_hash": data_hash[:16],
        "workload_options": sorted(config.workload_options),
        "batch_size": config.batch_size,
    }
    for name, value in now.items():
        if then.get(name, value) != value:
            _log.warning("%s was calibrated with %s=%s, not %s.", path, name, then[name], value)
