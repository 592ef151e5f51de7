"""The data, which both speech workloads share."""

from .._librispeech.prepare import RECIPES

__all__ = ["RECIPES"]
