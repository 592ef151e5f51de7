"""Which trials a run has. A trial is a key, a hyperparameter point and a seed."""

import dataclasses
import logging

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.rules.search_space import Point, SearchSpace

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrialSpec:
    """One trial. None of the three follows from another, unless the seed is left out."""

    # The k of its folder, trial_<k>.
    key: int
    # None under self-tuning, unless --hparams gives values.
    point: Point | None
    # None derives it from the run's base seed and the key.
    seed: int | None = None

    def seed_under(self, base_seed: int) -> int:
        """Returns the trial's seed in a run whose --rng_seed is `base_seed`."""
        return seeds.of_trial(base_seed, self.key) if self.seed is None else self.seed


def select_trials(config: RunConfig, space: SearchSpace | None) -> list[TrialSpec]:
    """Returns the run's trials: trial k gets point k of `space`, which is None for self-tuning."""
    if space is None and config.num_tuning_trials > 1:
        _log.warning("Without a search space there is one trial. --num_tuning_trials is ignored.")
    points = [None] if space is None else space.first_points(config.num_tuning_trials)
    if space is not None and config.hparam_start_index is config.hparam_end_index is None:
        space.warn_about_unused_or_repeated(space.first_points(len(points)), len(points))
    if overrides := config.overrides:
        points = [(point or {}) | overrides for point in points]
    trials = [TrialSpec(key, point, config.trial_seed) for key, point in enumerate(points, 1)]
    if selected := trials[config.hparam_start_index : config.hparam_end_index]:
        if config.trial_number is None:
            return selected
        if len(selected) > 1:
            raise InputError(f"--trial_number is for one trial, but the run has {len(selected)}.")
        return [dataclasses.replace(selected[0], key=config.trial_number)]
    raise InputError(
        f"--hparam_start_index={config.hparam_start_index} and --hparam_end_index="
        f"{config.hparam_end_index} select none of the {len(trials)} trials. They count from "
        "0 and leave the end out. Change them, or raise --num_tuning_trials."
    )
