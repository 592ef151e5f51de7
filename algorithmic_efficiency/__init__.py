"""A benchmark harness for neural-network training algorithms."""

# Not pathlib: under `python -m`, the working folder could still shadow the modules that it imports.
import os

__version__ = "0.1.0"

_package = os.path.dirname(os.path.realpath(__file__))
# A wheel has workloads/, submissions/ and scoring/ inside this package. A checkout has them beside
# it, and this makes the same imports work there.
if os.path.isfile(os.path.join(os.path.dirname(_package), "submission_runner.py")):
    __path__.append(os.path.dirname(_package))
# Submissions import pytorch_utils and the other official helpers from this package itself.
__path__.append(os.path.join(_package, "compat", "official"))
