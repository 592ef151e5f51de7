"""What the user has given to `define_workload`, checked, and its description as plain data.

The registry imports this module, so those that need NumPy are imported only where they are used.
"""

import contextlib
import dataclasses
import functools
import inspect
import numbers
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.rules import official_goals
from algorithmic_efficiency.spec import LossType

if TYPE_CHECKING:
    from algorithmic_efficiency.defined.examples import Examples

LOSSES = {
    "cross_entropy": LossType.SOFTMAX_CROSS_ENTROPY,
    "binary_cross_entropy": LossType.SIGMOID_CROSS_ENTROPY,
    "mse": LossType.MEAN_SQUARED_ERROR,
    "mae": LossType.MEAN_ABSOLUTE_ERROR,
}
# The arguments by which a module is told its mode, and the value of each in training.
MODE_ARGUMENTS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
# Flax gives every module the first two, and the last is an option of the harness's.
_NOT_OPTIONS = ("name", "parent", "step_hint")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """All that the harness knows of a defined workload without the user's code and data."""

    name: str
    summary: str
    framework: str
    # Each model option's default.
    options: dict[str, Any]
    loss_type: LossType
    batch_size: int
    eval_batch_size: int
    # The number of examples in each split that it has.
    sizes: dict[str, int]
    goal: rules.Goal
    source_hash: str
    data_hash: str


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DefinedWorkload:
    """The result of `define_workload`, which explains the fields."""

    model: Any
    # By split, as they were given.
    data: Mapping[str, Any]
    loss: str | Callable[..., Any]
    metrics: Mapping[str, Callable[..., Any]]
    metric: str
    better: Any
    target: float | None
    batch_size: int
    eval_batch_size: int | None
    steps: int
    eval_period: int | None
    name: str | None

    def __post_init__(self) -> None:
        for name in ("batch_size", "eval_batch_size", "steps", "eval_period"):
            value, may_be_none = getattr(self, name), name.startswith("eval_")
            is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
            if not (value > 0 if is_whole else value is None and may_be_none):
                raise InputError(f"{name} is {value!r:.40}. Give a whole number above 0.")
        if not isinstance(self.name, str | None):
            raise InputError(f"name is {self.name!r:.40}. Give a string.")
        if isinstance(self.loss, str) and self.loss not in LOSSES:
            raise unknown_name("loss", self.loss, LOSSES)
        if not isinstance(self.loss, str):
            _require_function("loss", self.loss)
        self._check_metrics()
        self.options()
        self.splits()

    def __repr__(self) -> str:
        return f"<workload {self.name or self.model_name}>"

    def _check_metrics(self) -> None:
        if not isinstance(self.metrics, Mapping):
            raise InputError(f"metrics is {self.metrics!r:.80}. Give a dict of functions by name.")
        # Readers of logs ignore case and punctuation.
        taken = {_key(name): name for name in ("loss", "num_examples", *official_goals.METRICS)}
        for name, function in self.metrics.items():
            if not isinstance(name, str) or not re.fullmatch(r"[^\W_]([\w@.+ -]{0,60}\w)?", name):
                raise InputError(
                    f"{name!r:.80} cannot name a metric. Use letters and digits, with any of "
                    "_ @ . + - between them."
                )
            if name in ("loss", "num_examples") or taken.setdefault(_key(name), name) != name:
                raise InputError(
                    f"In a log, the metric {name!r} would be taken for {taken[_key(name)]!r}. "
                    "Give it another name."
                )
            _require_function(f"The metric {name!r}", function)
        if self.metric not in (known := dict.fromkeys([*self.built_in_metrics, *self.metrics])):
            raise unknown_name("metric", str(self.metric), known)
        if self.better not in ("higher", "lower") and (self.better or self.metric in self.metrics):
            raise InputError(
                f'Say which way {self.metric!r} is better: better="higher" or better="lower".'
            )
        is_number = isinstance(self.target, numbers.Real) and abs(self.target) < float("inf")
        if self.target is not None and not is_number:
            raise InputError(f"target is {self.target!r:.40}. Give a finite number, or None.")

    @property
    def built_in_metrics(self) -> tuple[str, ...]:
        classifies = self.loss in ("cross_entropy", "binary_cross_entropy")
        return ("loss", "accuracy") if classifies else ("loss",)

    @property
    def model_name(self) -> str:
        maker = self.model.func if isinstance(self.model, functools.partial) else self.model
        return getattr(maker, "__name__", type(maker).__name__).strip("<>")

    def splits(self) -> dict[str, "Examples"]:
        from algorithmic_efficiency.defined import examples, generators

        # Reading an example must not move the generators of the user's session.
        with generators.seeded(0):
            return {split: examples.of(split, given) for split, given in self.data.items()}

    def options(self) -> dict[str, Any]:
        """Returns the keyword arguments of `model` that --workload_options can set."""
        if (framework := _framework_of(type(self.model))) == "jax":
            return {}
        if framework or not callable(self.model):
            raise InputError(
                f"model is an instance of {type(self.model).__name__}. Give a class or a function "
                "that makes the module, so that each trial gets new weights from its seed."
            )
        found = {}
        for name, one in inspect.signature(self.model).parameters.items():
            if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
                continue
            if (default := one.default) is one.empty:
                raise InputError(
                    f"The argument {name} of {self.model_name} has no default. Give it one, or "
                    f"pass functools.partial({self.model_name}, {name}=...) as the model."
                )
            if isinstance(default, numbers.Real) and not isinstance(default, bool):
                is_whole = isinstance(default, numbers.Integral)
                is_float = not is_whole or one.annotation in (float, "float")
                default = float(default) if is_float else int(float(default))
            is_plain = type(default) in (bool, int, float, str, type(None))
            is_ours = name in _NOT_OPTIONS or name in MODE_ARGUMENTS
            if is_plain and not is_ours and one.kind is not one.POSITIONAL_ONLY:
                found[name] = default
        return found

    def build(self, options: Mapping[str, Any]) -> Any:
        """Returns a new module. Raises InputError if the user's code fails, or makes none."""
        if _framework_of(type(self.model)):
            return self.model
        defaults = self.options()
        changed = {name: value for name, value in options.items() if value != defaults[name]}
        call = f"{self.model_name}({', '.join(f'{k}={v!r}' for k, v in changed.items())})"
        with explaining(call):
            module = self.model(**changed)
        if not _framework_of(type(module)):
            is_nnx = any(".nnx." in kind.__module__ for kind in type(module).__mro__)
            raise InputError(
                f"{call} gives a {type(module).__name__}. It must give a torch.nn.Module or a "
                f"flax.linen.Module{', such as flax.nnx.bridge.to_linen makes' if is_nnx else ''}."
            )
        return module

    def describe(self, name: str, source_hash: str) -> Description:
        """Hashes the data as it is now. `name` applies unless the user has given one."""
        from algorithmic_efficiency.defined import examples, generators

        framework = _framework_of(self.model) if isinstance(self.model, type) else None
        if framework is None:
            with generators.seeded(0):
                framework = _framework_of(type(self.build({})))
        assert framework is not None
        splits, steps = self.splits(), int(self.steps)
        with explaining("Reading the data"):
            hashes = {split: one.content_hash() for split, one in splits.items()}
        goal = rules.goal_in_steps(
            self.metric,
            None if self.target is None else float(self.target),
            steps=steps,
            eval_period=int(self.eval_period or max(1, steps // 20)),
            better=self.better,
        )
        return Description(
            name=self.name or name,
            summary=f"{self.model_name} in {framework}, on {splits['train'].count} examples",
            framework=framework,
            options=self.options(),
            # Submissions that look at the type get the commonest one for a function.
            loss_type=LOSSES[self.loss if isinstance(self.loss, str) else "cross_entropy"],
            batch_size=int(self.batch_size),
            eval_batch_size=int(self.eval_batch_size or 4 * self.batch_size),
            sizes={split: one.count for split, one in splits.items()},
            goal=goal,
            source_hash=source_hash,
            data_hash=examples.combined_hash(hashes),
        )


@contextlib.contextmanager
def explaining(what: str, remedy: str = "") -> Iterator[None]:
    """Turns an error in the user's code into an InputError that names the line which raised it."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        ours = __file__.rpartition("defined")[0]
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith((ours, "<frozen", "<string"))
            and not re.search(r"(site|dist)-packages|lib.python3", frame.filename)
        ]
        place = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        cause = f"{type(error).__name__}: {error!s:.600}".rstrip(".: \n")
        raise InputError(f"{what} fails{place}: {cause}. {remedy}".rstrip()) from error


def _framework_of(kind: type) -> str | None:
    """Returns the framework of a class of modules, without importing either."""
    bases = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
    if "torch.nn.modules.module.Module" in bases:
        return "pytorch"
    return "jax" if "flax.linen.module.Module" in bases else None


def _require_function(what: str, value: Any) -> None:
    if isinstance(value, type):
        raise InputError(f"{what} is the class {value.__name__}. Give {value.__name__}().")
    if not callable(value):
        raise InputError(f"{what} is {value!r:.80}. Give a function of (outputs, targets).")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
