"""The benchmark's rules, which the runner and the scorer share: goals, versions and suites."""

from algorithmic_efficiency.rules.goal import (
    FALLING,
    RISING,
    Budget,
    Goal,
    goal_in_steps,
    higher_is_better,
)
from algorithmic_efficiency.rules.suites import SUITES, Suite
from algorithmic_efficiency.rules.versions import (
    DEFAULT_VERSION,
    EXTERNAL_TRIALS_PER_STUDY,
    RULESETS,
    VERSIONS,
    Version,
    default_goal,
    default_version,
    version,
    versions_with,
)

__all__ = [
    "DEFAULT_VERSION",
    "EXTERNAL_TRIALS_PER_STUDY",
    "FALLING",
    "RISING",
    "RULESETS",
    "SUITES",
    "VERSIONS",
    "Budget",
    "Goal",
    "Suite",
    "Version",
    "default_goal",
    "default_version",
    "goal_in_steps",
    "higher_is_better",
    "version",
    "versions_with",
]
