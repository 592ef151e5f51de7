"""Seeding the global random generators for a piece of the user's code, and putting them back."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


class Generator(NamedTuple):
    seed: Callable[[int], Any]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


def in_process() -> list[Generator]:
    """Returns Python's and NumPy's generators, and PyTorch's for the CPU if that is imported."""
    found = [
        Generator(random.seed, random.getstate, random.setstate),
        Generator(np.random.seed, np.random.get_state, np.random.set_state),
    ]
    if torch := sys.modules.get("torch"):
        own = torch.default_generator
        found.append(Generator(own.manual_seed, own.get_state, own.set_state))
    return found


@contextlib.contextmanager
def seeded(seed: int, generators: Sequence[Generator] | None = None) -> Iterator[None]:
    """Seeds the generators, by default all of them, for the block only."""
    states = [
        (one, one.get_state()) for one in (in_process() if generators is None else generators)
    ]
    try:
        for one, _ in states:
            one.seed(seed)
        yield
    finally:
        for one, state in states:
            one.set_state(state)


def used_by(function: Callable[[], object]) -> list[Generator]:
    """Calls `function`, and returns the generators that it has drawn from."""

    def state(one: Generator) -> list[bytes]:
        parts = found if isinstance(found := one.get_state(), tuple) else [found]
        return [np.asarray(() if part is None else part).tobytes() for part in parts]

    with seeded(0, generators := in_process()):
        before = list(map(state, generators))
        function()
        return [one for one, old in zip(generators, before, strict=True) if state(one) != old]
