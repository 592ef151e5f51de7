"""`halton` of the official harness."""

from typing import Any

from algorithmic_efficiency.rules import search_space as search_spaces


def generate_search(search_space: Any, num_trials: int) -> list[Any]:
    """Returns the hyperparameters that a run's trials get, in their order.

    Args:
        search_space: The parsed content of a search-space file, in either of its two forms.
        num_trials: How many points to return.

    Example:
        >>> generate_search([{"learning_rate": 0.1}, {"learning_rate": 0.2}], 1)
        [Hyperparameters(learning_rate=0.1)]
    """
    points = search_spaces.points_of(search_space, num_trials)
    return [search_spaces.as_hyperparameters(point) for point in points]
