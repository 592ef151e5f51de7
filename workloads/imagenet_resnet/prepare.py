"""The two ImageNet workloads share their prepared data."""

from .._imagenet.prepare import RECIPES, TEST_SETS

__all__ = ["RECIPES", "TEST_SETS"]
