"""The Python API: the commands as functions, and their results as tables and weights.

Each function takes its command's flags as keywords, with Python values, and raises
`errors.InputError` where the command would exit with status 2. Importing this loads no framework.
"""

from algorithmic_efficiency.api.data import prepare_data
from algorithmic_efficiency.api.model import build_model, export_model, load_model
from algorithmic_efficiency.api.plans import plan
from algorithmic_efficiency.api.results import Results, load_results
from algorithmic_efficiency.api.scoring import Scores, score
from algorithmic_efficiency.api.training import calibrate, compare, run, study, sweep
from algorithmic_efficiency.api.workloads import define_workload

__all__ = [
    "Results",
    "Scores",
    "build_model",
    "calibrate",
    "compare",
    "define_workload",
    "export_model",
    "load_model",
    "load_results",
    "plan",
    "prepare_data",
    "run",
    "score",
    "study",
    "sweep",
]
