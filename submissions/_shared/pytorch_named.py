"""Makes a submission from nothing but a PyTorch optimizer's class, or a function like it."""

import ast
import inspect
import logging
import textwrap
import types
from collections.abc import Callable
from typing import Any

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError

from . import constructor, functions, pytorch_training, pytorch_user
from .constructor import Constructor, NamedSettings

# The names of arguments that want more than a list of the parameters.
_FROM_THE_MODEL: dict[str, Callable[[torch.nn.Module], Any]] = {
    **dict.fromkeys(("model", "module", "net"), lambda model: model),
    **dict.fromkeys(("named_params", "named_parameters"), lambda model: model.named_parameters()),
}
_TO_SPLIT = "To give it only the hidden matrices, and AdamW the rest, pass --hparams=split=adamw."
_CHOICES = {
    "closure": (False, True),
    "create_graph": (False, True),
    "split": ("none", "adamw", "use_muon"),
}

_log = logging.getLogger(__name__)


def define(function: Any, label: str, import_object: Callable[[str], Any]) -> types.SimpleNamespace:
    """Returns the functions of a submission. See `Constructor` for the arguments."""
    supplied = _supplied_arguments(function, label)
    kind = constructor.without_arguments(function)
    options = {
        "closure": _refuses_no_closure(kind),
        "create_graph": "create_graph=True" in (kind.__doc__ or ""),
        "split": _split_for(kind),
    }
    maker = Constructor(function, label, import_object, supplied, options)
    if maker.rate is None and not maker.takes_any_keyword:
        maker.defaults["learning_rate"] = 1.0

    def make_state(workload: spec.Workload, model: Any, _: Any, settings: NamedSettings) -> Any:
        for name, choices in _CHOICES.items():
            if settings.values[name] not in choices:
                raise InputError(
                    f"The hyperparameter {name} is {settings.values[name]!r}. Choose from: "
                    f"{', '.join(map(str, choices)).lower()}."
                )
        try:
            optimizers = _make_optimizers(maker, supplied, workload, model, settings)
        except Exception as error:
            # Only now, since some wrappers make an optimizer themselves if they get parameters.
            if not _is_wrapper(function):
                raise
            raise InputError(
                f"{label} wraps another optimizer. Write a function that takes the parameters and "
                "`lr`, and returns the wrapper. Then name that, as FILE.py:FUNCTION."
            ) from error
        return pytorch_user.make_trainer(
            lambda model, h: optimizers,
            *(workload, model, settings),
            closure=bool(settings.values["closure"]),
            create_graph=bool(settings.values["create_graph"]),
        )

    return functions.define(
        {},
        "pytorch",
        NamedSettings.of(maker.defaults),
        make_state,
        pytorch_user.naming_options(pytorch_training.update_params, "--hparams={}=true", _TO_SPLIT),
        pytorch_training.prepare_for_eval,
    )


def _supplied_arguments(function: Any, label: str) -> list[str]:
    """Returns the first argument's name, and those of any others for the model or its weights."""
    parameters = constructor.parameters(function, label)
    if not parameters or (inspect.isclass(function) and not hasattr(function, "step")):
        raise InputError(
            f"{label} is no PyTorch optimizer. Name a class that has a method `step`, or a "
            "function that takes the parameters and `lr`, and returns an optimizer."
        )
    first, *others = parameters
    required = [one.name for one in others if one.default is one.empty]
    return [first.name, *(name for name in required if name in ("params", *_FROM_THE_MODEL))]


def _make_optimizers(
    maker: Constructor,
    supplied: list[str],
    workload: spec.Workload,
    model: torch.nn.Module,
    settings: NamedSettings,
) -> list[Any]:
    rate, split = settings.learning_rate, settings.values["split"]
    params: list[Any] = list(model.parameters())
    rest = []
    if split != "none":
        hidden, others = pytorch_user.split_parameters(workload, model)
        if not hidden:
            raise InputError(
                f"This model has no hidden matrices for {maker.label}, as the hyperparameter "
                f"split={split} asks. Choose another workload, or pass --hparams=split=none."
            )
        if split == "use_muon":
            params = [{"params": hidden, "use_muon": True}, {"params": others, "use_muon": False}]
        else:
            decay = settings.values.get("weight_decay")
            decay = decay if isinstance(decay, int | float) else 0.0
            params, rest = hidden, [torch.optim.AdamW(others, rate, weight_decay=decay)]

    keywords = maker.keywords(settings, workload.step_hint)
    for name in supplied:
        keywords[name] = _FROM_THE_MODEL[name](model) if name in _FROM_THE_MODEL else params
    if maker.rate is not None or maker.takes_any_keyword:
        keywords[maker.rate.name if maker.rate else "lr"] = rate
    try:
        made = maker.make(keywords.pop(supplied[0]), **keywords)
    except InputError as error:
        if "2D" not in str(error):
            raise
        raise InputError(f"{maker.label} says: {error.__cause__}. {_TO_SPLIT}") from error
    optimizers = list(made) if isinstance(made, list | tuple) and made else [made]
    if not all(hasattr(one, "step") and hasattr(one, "param_groups") for one in optimizers):
        raise InputError(
            f"{maker.label} returned {made!r:.100}. Name a torch.optim.Optimizer, or a function "
            "that returns one or a list of them."
        )
    # `**kwargs` may swallow the rate, and trials that differ only there would be the same.
    rates = [group.get("lr") for one in optimizers for group in one.param_groups]
    is_taken = maker.rate is not None or (maker.takes_any_keyword and rate in rates)
    if not is_taken and rate != maker.defaults["learning_rate"]:
        raise InputError(f"{maker.label} takes no learning rate. Leave learning_rate out.")
    if None in rates:
        _log.warning("%s has no `lr` in its groups, so it follows no schedule.", maker.label)
    return optimizers + rest


def _is_wrapper(function: Any) -> bool:
    first, *_ = inspect.signature(function).parameters.values()
    annotation = getattr(first.annotation, "__name__", str(first.annotation))
    return "optimizer" in first.name or annotation.endswith("Optimizer")


def _split_for(function: Any) -> str:
    if isinstance(function, type) and issubclass(function, torch.optim.Muon):
        return "adamw"
    # Muon's reference implementation reads this key of each group, and its relatives follow it.
    methods = [
        inspect.unwrap(vars(one)[name])
        for one in getattr(function, "__mro__", ())
        for name in vars(one).keys() & {"__init__", "step"}
    ]
    codes = [method.__code__ for method in methods if inspect.isfunction(method)]
    return "use_muon" if any(map(_reads_use_muon, codes)) else "none"


def _reads_use_muon(code: types.CodeType) -> bool:
    if "use_muon" in code.co_varnames:
        # It has an argument of that name, and so makes the groups itself.
        return False
    inner = [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return "use_muon" in code.co_consts or any(map(_reads_use_muon, inner))


def _refuses_no_closure(function: Any) -> bool:
    """Returns whether `step` declares its closure optional, and always raises without one."""
    try:
        (step,) = ast.parse(textwrap.dedent(inspect.getsource(function.step))).body
    except (AttributeError, OSError, SyntaxError, TypeError, ValueError):
        return False
    for statement in getattr(step, "body", ()):
        match statement:
            case ast.If(test, [ast.Raise()]) if ast.unparse(test) == "closure is None":
                return True
            case ast.Assert(test) if ast.unparse(test) == "closure is not None":
                return True
    return False
