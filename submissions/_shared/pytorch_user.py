"""Adapts a user's PyTorch optimizer, or a list of them, to the training step."""

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError

from . import pytorch_training, user_settings
from .pytorch_training import Trainer
from .user_settings import UserSettings

# What PyTorch says when a gradient without a graph is differentiated.
_NO_GRAPH = ("does not require grad", "create_graph", "graph a second time", "grad_fn")
_TO_SPLIT = (
    "For an optimizer that takes only matrices, divide the parameters with "
    "h.split_parameters(model), and return a list of two optimizers."
)


def make_trainer(
    make_optimizer: Callable[[torch.nn.Module, Any], Any],
    workload: spec.Workload,
    model: torch.nn.Module,
    settings: UserSettings,
    *,
    closure: bool,
    create_graph: bool,
) -> Trainer:
    """Calls the user's function, and returns the optimizer state of one trial."""
    if create_graph and pytorch_training.world_size() > 1:
        raise InputError(
            "create_graph=True needs one rank, because DistributedDataParallel does not "
            "differentiate through its averaging of the gradients. Run without torchrun."
        )
    split = functools.partial(split_parameters, workload)
    try:
        made = make_optimizer(
            model, settings.hyperparameters(workload.step_hint, split_parameters=split)
        )
    except ValueError as error:
        if "2D" in str(error):
            error.add_note(_TO_SPLIT)
        raise
    optimizers = list(made) if isinstance(made, list | tuple) and made else [made]
    for each in optimizers:
        expected = "a torch.optim.Optimizer, or a list of them"
        user_settings.check_returned(each, expected, ("step", "param_groups"))
    if len(optimizers) > 1 and (closure or any(map(pytorch_training.needs_closure, optimizers))):
        raise InputError(
            "An optimizer that gets a closure recomputes every gradient, so it cannot be one of a "
            "list. Return one optimizer from the function given to define_submission."
        )
    optimizer = optimizers[0] if len(optimizers) == 1 else Several(optimizers)
    trainer = Trainer(settings, optimizer, settings.schedule(workload.step_hint))
    trainer.lowest_fraction = user_settings.LOWEST_FRACTION
    trainer.create_graph, trainer.gradient_before_closure = create_graph, closure
    trainer.batch_norm_at_average = any(hasattr(each, "eval") for each in optimizers) and any(
        getattr(module, "running_mean", None) is not None for module in model.modules()
    )
    return trainer


def split_parameters(
    workload: spec.Workload, model: torch.nn.Module
) -> tuple[list[torch.nn.Parameter], list[torch.nn.Parameter]]:
    """Returns the hidden matrices, and all the other parameters."""
    hidden: list[torch.nn.Parameter] = []
    others: list[torch.nn.Parameter] = []
    # By position, because a wrapper such as DistributedDataParallel changes the names.
    kinds = workload.model_params_types.items()
    for (name, kind), param in zip(kinds, model.parameters(), strict=True):
        is_output = workload.is_output_params(name)
        is_hidden = user_settings.is_hidden_matrix(name, kind, param.ndim, is_output)
        (hidden if is_hidden else others).append(param)
    return hidden, others


class Several:
    """Optimizers that step one after another, each with parameters of its own."""

    def __init__(self, optimizers: Sequence[Any]) -> None:
        self.optimizers = list(optimizers)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def step(self) -> None:
        self._call("step")

    def train(self) -> None:
        self._call("train")

    def eval(self) -> None:
        self._call("eval")

    def _call(self, method: str) -> None:
        for optimizer in self.optimizers:
            if hasattr(optimizer, method):
                getattr(optimizer, method)()


def naming_options(
    update_params: Callable[..., Any],
    option: str = "{}=True to define_submission",
    to_split: str = _TO_SPLIT,
) -> Callable[..., Any]:
    """Returns `update_params`, but its errors name an option that may help.

    `option` spells a switch, and `to_split` is the advice for one that takes only matrices.
    """

    @functools.wraps(update_params)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return update_params(*args, **kwargs)
        except Exception as error:
            *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
            if any(words in str(error) for words in _NO_GRAPH):
                error.add_note(
                    "If the optimizer differentiates the gradients again, pass "
                    f"{option.format('create_graph')}."
                )
            elif "2D" in str(error):
                error.add_note(to_split)
            elif innermost.f_locals.get("closure", True) is None or "closure" in str(error).lower():
                error.add_note(
                    f"If the optimizer needs a closure, pass {option.format('closure')}."
                )
            raise

    return wrapper
