"""`algoeff data verify`."""

from algorithmic_efficiency.api import data
from algorithmic_efficiency.config.data import VerifyConfig

CONFIG = VerifyConfig


def main(config: VerifyConfig) -> int:
    data.verify(config)
    return 0
