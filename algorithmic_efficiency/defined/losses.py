"""The loss of a defined workload in either framework, and the checks that it suits the model."""

import abc
import inspect
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.defined.definition import explaining
from algorithmic_efficiency.errors import InputError

# The class id of a position that does not count, as in PyTorch.
IGNORED = -100

_PER_EXAMPLE = 'Return one value for each example, as reduction="none" does.'

_log = logging.getLogger(__name__)


class Loss(abc.ABC):
    """A built-in loss or a function of the user's. Call `fit` before anything else."""

    def __init__(self, given: str | Callable[..., Any]) -> None:
        self._given = given
        self._classes = 0
        self._returns_mean = self._has_warned = False
        self._takes_smoothing = callable(given) and "label_smoothing" in arguments_of(given)

    # torch or jax.numpy.
    xp: Any

    @abc.abstractmethod
    def from_numpy(self, array: np.ndarray) -> Any: ...

    @abc.abstractmethod
    def _vmap(self, function: Callable[..., Any]) -> Callable[..., Any]: ...

    @abc.abstractmethod
    def _as_float(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def _cross_entropy(self, logits: Any, targets: Any, smoothing: Any) -> Any:
        """Returns a value for each position, which is 0 where the target is `IGNORED`."""

    @abc.abstractmethod
    def _binary_cross_entropy(self, logits: Any, targets: Any) -> Any: ...

    def for_training(self, outputs: Any, targets: Any, mask: Any, smoothing: Any) -> dict[str, Any]:
        """Returns the result of `loss_fn`."""
        sums, counts = self._by_example(*self._values(outputs, targets, smoothing))
        if mask is not None:
            sums, counts = sums * mask, counts * mask
        return {"summed": sums.sum(), "n_valid_examples": counts.sum(), "per_example": sums}

    def for_evaluation(self, outputs: Any, targets: Any) -> dict[str, Any]:
        """Returns each example's sum of each built-in metric, and the count to divide by."""
        values, weights = self._values(outputs, targets)
        sums = dict(zip(("loss", "count"), self._by_example(values, weights), strict=True))
        if self._given == "cross_entropy":
            labels = targets.argmax(-1) if targets.ndim == outputs.ndim else targets
            sums["accuracy"] = self._by_example(outputs.argmax(-1) == labels, weights)[0]
        elif self._given == "binary_cross_entropy":
            sums["accuracy"] = self._by_example((outputs > 0) == (targets > 0.5), weights)[0]
        return sums

    def _by_example(self, values: Any, weights: Any) -> tuple[Any, Any]:
        values = self._as_float(values).reshape(len(values), -1)
        if weights is None:
            sums = values.sum(1)
            return sums, self.xp.full_like(sums, values.shape[1])
        weights = self._as_float(weights).reshape(len(values), -1)
        return self.xp.where(weights != 0, values * weights, 0).sum(1), weights.sum(1)

    def _values(self, outputs: Any, targets: Any, smoothing: Any = 0.0) -> tuple[Any, Any]:
        """Returns values whose first axis is the batch's, and their weights or None."""
        match self._given:
            case "cross_entropy":
                weights = targets != IGNORED if targets.ndim < outputs.ndim else None
                return self._cross_entropy(outputs, targets, smoothing), weights
            case "binary_cross_entropy":
                smoothed = self._as_float(targets) * (1 - smoothing) + smoothing / 2
                return self._binary_cross_entropy(outputs, smoothed), None
            case "mse":
                return (outputs - targets) ** 2, None
            case "mae":
                return abs(outputs - targets), None
        if not self._returns_mean:
            return self._call(outputs, targets, smoothing)

        def of_one(output: Any, target: Any) -> Any:
            batch = nesting.map_leaves(lambda leaf, _: leaf[None], output)
            return self._call(batch, target[None], smoothing)[0]

        # One example at a time, so that padding and masked examples can be left out.
        return self._vmap(of_one)(outputs, targets), None

    def _call(self, outputs: Any, targets: Any, smoothing: Any = 0.0) -> tuple[Any, Any]:
        assert callable(self._given)
        # In JAX it may be a traced value.
        is_smoothed = not isinstance(smoothing, int | float) or smoothing != 0
        if is_smoothed and not self._takes_smoothing and not self._has_warned:
            _log.warning("label_smoothing is ignored: the loss has no argument of that name.")
            self._has_warned = True
        options = {"label_smoothing": smoothing} if is_smoothed and self._takes_smoothing else {}
        result = self._given(outputs, targets, **options)
        return result if isinstance(result, tuple) and len(result) == 2 else (result, None)

    def fit(self, outputs: Any, targets: np.ndarray) -> None:
        """Raises InputError unless the loss suits a batch of the model's outputs, in NumPy."""
        shapes = nesting.map_leaves(lambda leaf, _: list(leaf.shape), outputs)
        if any(leaf.shape[:1] != targets.shape[:1] for leaf in nesting.leaves(outputs)):
            raise InputError(
                f"For {len(targets)} examples, the model's outputs have the shape {shapes}. "
                "Their first axis must have one row for each example."
            )
        given = f"outputs of shape {shapes} and {targets.dtype} targets of shape {[*targets.shape]}"
        if callable(self._given):
            with explaining(f"The loss, given {given},"):
                self._fit_function(outputs, targets, given)
        elif not isinstance(outputs, np.ndarray):
            raise InputError(
                f"The model returns a {type(outputs).__name__}, and loss={self._given!r} needs "
                "one array. Return only that, or give a function as the loss."
            )
        elif self._given == "cross_entropy":
            self._fit_cross_entropy(outputs, targets, given)
        elif outputs.shape != targets.shape:
            raise InputError(
                f"loss={self._given!r} has {given}. Give both the same shape, as "
                "outputs.squeeze(-1) or targets[:, None] does for one value per example."
            )

    def _fit_cross_entropy(self, outputs: np.ndarray, targets: np.ndarray, given: str) -> None:
        expected = outputs.shape if targets.dtype.kind == "f" else outputs.shape[:-1]
        if targets.shape != expected or outputs.ndim < 2 or outputs.shape[-1] < 2:
            raise InputError(
                f"loss='cross_entropy' has {given}. The outputs' last axis must be that of two or "
                "more classes. The targets must be integer class ids without that axis, or "
                "probabilities with it. For one logit, use 'binary_cross_entropy', and for "
                "regression, 'mse'."
            )
        if outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=1e-4):
            raise InputError(
                "The model's outputs are probabilities, and loss='cross_entropy' takes logits. "
                "Remove the softmax at the end of the model."
            )
        self._classes = outputs.shape[-1]

    def _fit_function(self, outputs: Any, targets: np.ndarray, given: str) -> None:
        def rows(part: slice) -> Any:
            pair = outputs, targets
            return nesting.map_leaves(lambda leaf, _: self.from_numpy(leaf[part].copy()), pair)

        def mean(*pairs: Any) -> float:
            sums, counts = zip(*(self._by_example(*pair) for pair in pairs), strict=True)
            total = sum(float(one.sum()) for one in counts)
            return sum(float(one.sum()) for one in sums) / total if total else 0.0

        values, weights = self._call(*rows(slice(None)))
        if not isinstance(values, type(self.from_numpy(targets))):
            raise InputError(
                f"The loss returns a {type(values).__name__}, which has no gradient. Compute it "
                "with the framework's operations, and return their result."
            )
        if weights is not None and (not values.ndim or weights.shape != values.shape):
            raise InputError(
                f"The loss returns values of shape {[*values.shape]} and weights of shape "
                f"{[*weights.shape]}. Give them one shape, whose first axis is the batch's."
            )
        if self._check_is_mean(values, len(targets), given):
            whole = float(values)
            with explaining("Applying the loss to each example", _PER_EXAMPLE):
                parts = [self._values(*rows(slice(None)))]
        else:
            whole = mean((values, weights))
            parts = [self._call(*rows(part)) for part in (slice(2), slice(2, None))]
        if math.isfinite(whole) and not math.isclose(
            whole, mean(*parts), rel_tol=1e-3, abs_tol=1e-6
        ):
            raise InputError(
                f"The loss is not a mean over examples: it is {whole:.6g} for a batch, and "
                f"{mean(*parts):.6g} on average for its parts. It may be a sum, weight or skip "
                f"some targets, or broadcast its {given}. {_PER_EXAMPLE} To weight the values, "
                "return (values, weights)."
            )

    def _check_is_mean(self, values: Any, count: int, given: str) -> bool:
        self._returns_mean = not values.ndim
        if values.ndim and len(values) != count:
            raise InputError(
                f"Given {given}, the loss returns the shape {[*values.shape]}. Its first axis "
                "must have one row for each example."
            )
        return self._returns_mean

    def check_targets(self, split: str, targets: np.ndarray) -> None:
        """Raises InputError for a target that a built-in loss would misread."""
        if self._given == "cross_entropy" and targets.dtype.kind != "f":
            wrong = (targets >= self._classes) | ((targets < 0) & (targets != IGNORED))
            expected = (
                f"The model has {self._classes} outputs, so class ids go from 0 to "
                f"{self._classes - 1}, and {IGNORED} marks a position that does not count"
            )
        elif self._given in ("cross_entropy", "binary_cross_entropy"):
            wrong = (targets < 0) | (targets > 1)
            expected = f"loss={self._given!r} takes them as probabilities, from 0 to 1"
        else:
            return
        if wrong.any():
            raise InputError(f"The {split} targets include {targets[wrong][0]}. {expected}.")


def arguments_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Returns a function's parameters by name, or none if Python cannot tell them."""
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}
