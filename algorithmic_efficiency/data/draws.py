"""Random numbers for augmentation that depend only on the seed and the example's position."""

import numpy as np

# Philox gives this many words for each value of its counter.
_WORDS = 4


def uniforms(seed: int, position: int, examples: int, each: int) -> np.ndarray:
    """Returns uniform numbers in [0, 1), with shape (examples, each).

    An example gets the same row whichever batch or device it is in.

    Args:
        seed: Usually `Draw.seed`.
        position: The first example's position in the training stream, usually `Draw.position`.
        examples: The number of consecutive examples.
        each: How many numbers each example needs.

    Example:
        >>> whole = uniforms(seed=7, position=0, examples=4, each=2)
        >>> np.array_equal(uniforms(seed=7, position=2, examples=2, each=2), whole[2:])
        True
    """
    blocks = -(-each // _WORDS)
    words = np.random.Philox(key=seed, counter=position * blocks).random_raw(
        (examples, blocks * _WORDS)
    )
    return (words[:, :each] >> np.uint64(11)) * 2.0**-53
