"""The speech models' shared layers and loss in Flax."""
