"""Showing a command's options as the parameters of its function."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from algorithmic_efficiency.config.fields import Config

F = TypeVar("F", bound=Callable[..., Any])


def takes_options_of(config_class: type[Config]) -> Callable[[F], F]:
    """Puts the options in place of a function's `**keywords`, for `help` and tab completion."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        options = [
            inspect.Parameter(
                option.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if option.is_required else option.default,
            )
            for option in sorted(config_class.options().values(), key=lambda o: not o.is_required)
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*options, *own])
        return function

    return decorate
