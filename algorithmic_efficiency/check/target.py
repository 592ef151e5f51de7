"""What to check: the files, frameworks and hyperparameters that follow from a submission's path."""

import dataclasses

from algorithmic_efficiency.config.tools import CheckConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import finding, frameworks
from algorithmic_efficiency.rules.search_space import Point, SearchSpace


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """A submission in one framework."""

    source: finding.Source
    framework: str
    # None under self-tuning.
    space: SearchSpace | None

    @property
    def point(self) -> Point | None:
        """The point that a run of one trial takes."""
        return self.space.first_points(1)[0] if self.space else None


def find(config: CheckConfig) -> list[Target]:
    """Returns a target for each framework that the submission is written for."""
    found = frameworks.sources_by_framework(config.submission_path, config.framework)
    if len({*found.values()}) < len(found):
        raise InputError(
            f"The imports of {config.submission_path} do not tell its framework. "
            "Pass --framework=pytorch or --framework=jax."
        )
    return [
        Target(
            source=source,
            framework=framework,
            space=finding.find_search_space(
                source, config.tuning_ruleset, config.tuning_search_space
            ),
        )
        for framework, source in found.items()
    ]
