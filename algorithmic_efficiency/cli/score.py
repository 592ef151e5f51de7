"""`algoeff score`."""

from algorithmic_efficiency.config.score import ScoreConfig

CONFIG = ScoreConfig


def main(config: ScoreConfig) -> int:
    from algorithmic_efficiency.scoring import pipeline

    pipeline.run(config)
    return 0
