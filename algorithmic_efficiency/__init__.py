"""A benchmark harness for neural-network training algorithms."""

from pathlib import Path

__version__ = "0.1.0"

# A wheel has workloads/, submissions/ and scoring/ inside this package. A checkout has them beside
# it, and this makes the same imports work there.
_checkout = Path(__file__).resolve().parent.parent
if (_checkout / "submission_runner.py").is_file():
    __path__.append(str(_checkout))
# Submissions import pytorch_utils and the other official helpers from this package itself.
__path__.append(str(Path(__file__).resolve().parent / "compat" / "official"))
