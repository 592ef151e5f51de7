"""Random numbers for augmentation, as a function of the seed and a position in the stream."""

import numpy as np

# Philox gives this many words for each value of its counter.
_WORDS = 4


def uniforms(seed: int, position: int, examples: int, each: int) -> np.ndarray:
    """(examples, each) numbers in [0, 1). A row is the same whichever call it is part of."""
    blocks = -(-each // _WORDS)
    words = np.random.Philox(key=seed, counter=position * blocks).random_raw(
        (examples, blocks * _WORDS)
    )
    return (words[:, :each] >> np.uint64(11)) * 2.0**-53
