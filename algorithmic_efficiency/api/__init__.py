"""The Python API."""

from algorithmic_efficiency.api.data import prepare_data
from algorithmic_efficiency.api.results import Results, load_results
from algorithmic_efficiency.api.scoring import Scores, score

__all__ = ["Results", "Scores", "load_results", "prepare_data", "score"]
