"""The search that tunes every optimizer, AdamW included, with the same number of trials.

A search is a generator. It yields the trials that it wants next, and is sent their losses, in which
lower is better and a trial that diverged has infinity. It depends on nothing else, so a command
that was stopped comes to the same trials again.

Learning rates and weight decays are taken from fixed ladders and not from multiples of their
defaults. So an optimizer's result does not depend on whether its defaults were well chosen.
"""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from algorithmic_efficiency.config import values
from algorithmic_efficiency.results.tuned import STANDARD_NAMES

# Trials of full length. The other lengths of AdamW's ladder start from its winner, and need fewer.
BUDGET = 12
BUDGET_FROM_A_WINNER = 7
# Pilots find the rate's order of magnitude in a fraction of the steps.
PILOT_FRACTION = 0.25
MAX_PILOTS = 8

RATE = "learning_rate"
# What every optimizer that has these names starts with. The loss that is compared is the plain one.
COMMON_START = {"warmup_factor": 0.1, "grad_clip": 1.0, "label_smoothing": 0.0}
_MAX_RATE_TRIALS = 6
# Learning rate x weight decay x steps: about how often the decay would erase a weight.
_DECAYS = (0.03125, 0.125, 0.5, 2.0, 8.0, 32.0)


class Candidate(NamedTuple):
    steps: int
    # What differs from the starting point for that many steps.
    changes: dict[str, Any]


Search: TypeAlias = Generator[list[Candidate], list[float], dict[str, Any]]
_Stage: TypeAlias = Generator[list[Candidate], list[float], bool]


def pilot_steps(steps: int) -> int:
    return math.ceil(PILOT_FRACTION * steps)


def search(
    steps: int,
    start: Mapping[str, Any],
    named: Mapping[str, Sequence[Any]],
    winner: Candidate | None = None,
) -> Search:
    """Tunes one hyperparameter after another, and returns the best changes that it has found.

    Args:
        steps: The length of the run.
        start: The value of every hyperparameter that may be changed. It has `learning_rate`.
        named: The values that the submission or the user has asked to have tried, by name.
        winner: The result for another length, to start from in place of pilots.
    """
    if winner is None:
        first = {RATE: (yield from _pilots(pilot_steps(steps), start[RATE]))}
    else:
        first = dict(winner.changes)
        if decay := first.get("weight_decay"):
            first["weight_decay"] = _short(decay * winner.steps / steps)
    state = _State(steps, start, first, BUDGET_FROM_A_WINNER if winner else BUDGET)
    yield from state.walk_rate()
    for name, choices in named.items():
        yield from state.attempt(name, *choices)
    for stage, names in (
        (_weight_decay, STANDARD_NAMES["weight_decay"]),
        (_momentum, STANDARD_NAMES["beta1"]),
        (_warmup, ("warmup_factor",)),
        (_second_moment, STANDARD_NAMES["beta2"]),
    ):
        name = next((name for name in names if values.is_number(start.get(name))), "")
        if name and name not in named:
            yield from stage(state, name)
    yield from state.refine_rate()
    return state.best


def _rate(half_octaves: int) -> float:
    return _short(2 ** (half_octaves / 2))


def _half_octaves(rate: float) -> int:
    return round(2 * math.log2(rate))


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _beyond(losses: Mapping[int, float], stride: int) -> int | None:
    """Returns the next place to try if the best is at an end. Where all diverge, that is lower."""
    best = min(sorted(losses), key=losses.__getitem__)
    if best == min(losses):
        return best - stride
    return best + stride if best == max(losses) else None


def _pilots(steps: int, default: float) -> Generator[list[Candidate], list[float], float]:
    """Returns the best power of 4. Five are tried at first, since a loss can have a plateau."""
    middle = 4 * round(_half_octaves(default) / 4)
    losses: dict[int, float] = {}
    wanted = [middle + 4 * i for i in range(-2, 3)]
    while wanted:
        found = yield [Candidate(steps, {RATE: _rate(place)}) for place in wanted]
        losses.update(zip(wanted, found, strict=True))
        place = _beyond(losses, 4)
        wanted = [] if place is None or len(losses) >= MAX_PILOTS else [place]
    return _rate(min(sorted(losses), key=losses.__getitem__))


class _State:
    """The best changes so far, and what is left of the budget."""

    def __init__(
        self, steps: int, start: Mapping[str, Any], first: dict[str, Any], budget: int
    ) -> None:
        self.steps, self._start, self._budget = steps, start, budget
        self.best, self._best_loss = first, math.inf
        self._losses: dict[str, float] = {}
        # The loss at each rate of `walk_rate`, by its place in half octaves.
        self._walked: dict[int, float] = {}

    def __getitem__(self, name: str) -> Any:
        return self.best.get(name, self._start.get(name))

    def _key(self, changes: Mapping[str, Any]) -> str:
        return repr(sorted((n, values.key_of(v)) for n, v in {**self._start, **changes}.items()))

    def _run(
        self, name: str, choices: Sequence[Any], spare: int = 0
    ) -> Generator[list[Candidate], list[float], list[float | None]]:
        """Returns the loss with each value. None where the budget, less `spare`, has run out."""
        points = [self.best | {name: value} for value in choices]
        new = {self._key(p): p for p in points if self._key(p) not in self._losses}
        wanted = list(new.values())[: max(self._budget - spare - len(self._losses), 0)]
        if wanted:
            found = yield [Candidate(self.steps, point) for point in wanted]
            for point, loss in zip(wanted, found, strict=True):
                self._losses[self._key(point)] = loss
                if loss < self._best_loss:
                    self.best, self._best_loss = point, loss
        return [self._losses.get(self._key(point)) for point in points]

    def attempt(self, name: str, *choices: Any) -> _Stage:
        """Returns whether one of the values is better. The last trial is kept for the rate."""
        before = self._best_loss
        yield from self._run(name, choices, spare=1)
        return self._best_loss < before

    def walk_rate(self) -> Generator[list[Candidate], list[float], None]:
        """Halves or doubles the rate until the best has a worse one on each side."""
        # A longer run tends to want a lower rate than its pilots.
        wanted = [_half_octaves(self[RATE]) - 2, _half_octaves(self[RATE])]
        losses = self._walked
        while wanted:
            found = yield from self._run(RATE, list(map(_rate, wanted)))
            losses |= {p: math.inf if x is None else x for p, x in zip(wanted, found, strict=True)}
            place = _beyond(losses, 2)
            wanted = [] if place is None or len(losses) >= _MAX_RATE_TRIALS else [place]

    def refine_rate(self) -> Generator[list[Candidate], list[float], None]:
        """Moves the rate by factors of 1.41 while that helps, now that other values differ.

        It moves only towards the better neighbour of the first walk. On the other side there may be
        a cliff, where one seed can be lucky and the next ones are not.
        """
        place, before = _half_octaves(self[RATE]), math.inf
        lower, higher = (self._walked.get(place + side, -math.inf) for side in (-2, 2))
        while self._best_loss < before:
            before, place = self._best_loss, place + (1 if higher < lower else -1)
            yield from self._run(RATE, [_rate(place)])


def _weight_decay(state: _State, name: str) -> Generator[list[Candidate], list[float], None]:
    unit = 1 / (state[RATE] * state.steps)
    now = state[name] / unit
    stronger = [_short(decay * unit) for decay in _DECAYS if decay >= max(2 * now, 0.5)]
    weaker = [_short(decay * unit) for decay in _DECAYS if decay <= now / 2]
    if (yield from state.attempt(name, *stronger[:1])):
        yield from state.attempt(name, *stronger[1:2])
    else:
        yield from state.attempt(name, *(weaker[-1:] if now > 0.06 else [_short(0.125 * unit)]))


def _as_rate_of_forgetting(name: str) -> Callable[[float], float]:
    """Returns the map between the hyperparameter and 1 - beta, which is its own inverse."""
    if name.startswith("one_minus"):
        return _short
    return lambda value: round(1 - _short(value), 10)


def _momentum(state: _State, name: str) -> Generator[list[Candidate], list[float], None]:
    convert = _as_rate_of_forgetting(name)
    now = convert(state[name])
    if not 0 < now <= 0.4:
        yield from state.attempt(name, convert(0.1))
    elif (yield from state.attempt(name, convert(2 * now))):
        yield from state.attempt(name, *([convert(4 * now)] if now <= 0.2 else []))
    else:
        yield from state.attempt(name, convert(now / 2))


def _warmup(state: _State, name: str) -> Generator[list[Candidate], list[float], None]:
    yield from state.attempt(name, 0.3 if state[name] < 0.2 else 0.1)


def _second_moment(state: _State, name: str) -> Generator[list[Candidate], list[float], None]:
    convert = _as_rate_of_forgetting(name)
    # An average over a sixth of the run, or over longer if it is about as short already.
    now, short = convert(state[name]), min(6 / state.steps, 0.05)
    yield from state.attempt(name, convert(short if now < short / 2 else now / 4))
