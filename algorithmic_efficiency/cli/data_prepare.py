"""`algoeff data prepare`."""

from algorithmic_efficiency.api import data
from algorithmic_efficiency.config.data import PrepareConfig

CONFIG = PrepareConfig


def main(config: PrepareConfig) -> int:
    data.prepare(config)
    return 0
