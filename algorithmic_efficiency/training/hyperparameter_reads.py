"""Noticing, while a submission runs, which hyperparameters it reads."""

import sys
from collections.abc import Callable
from typing import Any

# The harness passes these to the model itself.
READ_BY_HARNESS = ("dropout_rate", "aux_dropout_rate")


def watched(point: Any, note: Callable[[str, str], None]) -> Any:
    """Returns a copy of the named tuple that notes each "read", and any use of it as a "whole"."""
    if point is None:
        return None

    def field(name: str, index: int) -> property:
        def read(self: tuple[Any, ...]) -> Any:
            # torch.compile cannot trace the writing of a note. The source covers these reads.
            if "torch" not in sys.modules or not sys.modules["torch"].compiler.is_compiling():
                note("read", name)
            return tuple.__getitem__(self, index)

        return property(read)

    def whole(method: Callable[..., Any]) -> Callable[..., Any]:
        def read(*arguments: Any) -> Any:
            note("whole", "")
            return method(*arguments)

        return read

    members: dict[str, Any] = {name: field(name, i) for i, name in enumerate(point._fields)}
    members |= {"__iter__": whole(tuple.__iter__), "__getitem__": whole(tuple.__getitem__)}
    plain = type(point)
    members |= {"__slots__": (), "__module__": plain.__module__}
    return type(plain.__name__, (plain,), members)(*point)


def absent_name(error: BaseException) -> str | None:
    """Returns the hyperparameter whose absence has caused the error, if that is the cause."""
    if isinstance(error, AttributeError) and type(error.obj).__name__ == "Hyperparameters":
        return error.name
    return None
