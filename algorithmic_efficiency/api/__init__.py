"""The Python API."""

from algorithmic_efficiency.api.data import prepare_data

__all__ = ["prepare_data"]
