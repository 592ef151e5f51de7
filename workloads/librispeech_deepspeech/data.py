"""The pipeline, which both speech workloads share."""

from .._librispeech.data import Pipeline

__all__ = ["Pipeline"]
