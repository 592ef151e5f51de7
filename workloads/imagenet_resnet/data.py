"""ImageNet's batches, with no further augmentation."""

from .._imagenet.data import Pipeline

__all__ = ["Pipeline"]
