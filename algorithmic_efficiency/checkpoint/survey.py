"""Telling, before a checkpoint is written, what a resumed trial would make of it.

A checkpoint is loaded over the state that a new launch has just initialised. An outline of this
launch's initial state stands in for that, and `Survey` walks the present state beside it as the
decoder would. An outline holds no array, so it keeps no memory alive.
"""

import dataclasses
import enum
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import codec, containers
from algorithmic_efficiency.data.streams import InputQueue


@dataclasses.dataclass
class Outline:
    kind: str = ""
    code: types.CodeType | None = None
    has_arrays: bool = False
    # The object itself, unless it has arrays.
    value: Any = None
    keys: list["Outline"] = dataclasses.field(default_factory=list)
    children: dict[Any, "Outline"] = dataclasses.field(default_factory=dict)


def outline(state: Any, backend: Backend) -> Outline:
    # Holding the objects stops their ids from being used again.
    made: dict[int, tuple[Outline, Any]] = {}

    def visit(value: Any) -> Outline:
        if id(value) in made:
            return made[id(value)][0]
        if codec.is_data(value, backend):
            return Outline(has_arrays=backend.is_array(value) or isinstance(value, np.ndarray))
        result = Outline(containers.kind_of(value), _code(value))
        made[id(value)] = result, value
        parts = containers.take_apart(value, backend)
        for key, child in parts.items if parts else ():
            result.keys.append(visit(key))
            result.children[codec.lookup_key(key)] = visit(child)
        result.has_arrays = any(child.has_arrays for child in result.children.values())
        result.value = None if result.has_arrays else value
        return result

    return visit(state)


class Survey:
    def __init__(self, state: dict[str, Any], initial: Outline, backend: Backend, own: str) -> None:
        """`own` is the submission's package."""
        self._backend, self._own = backend, own
        # What a resumed trial would have as it was at the start.
        self.reset: list[str] = []
        # What it could not make at all.
        self.unrestorable: list[str] = []
        # By id, the containers that have taken another's place. Filling that other one could
        # overwrite a constant of the submission's.
        self.replacements: dict[int, Any] = {}
        self._seen: dict[int, Any] = {}
        for key, value in state.items():
            self._visit(value, initial.children.get(key, Outline()), key)

    def _visit(self, value: Any, initial: Outline, path: str) -> None:
        if id(value) in self._seen or codec.is_data(value, self._backend):
            return
        kind = containers.kind_of(value)
        label = f"{path} ({kind.rpartition(':')[2]})"
        is_alike = kind == initial.kind
        if is_alike and _code(value) is not initial.code:
            self.unrestorable.append(label)
        elif isinstance(value, enum.Enum):
            if not is_alike and containers.find(kind) is not type(value):
                self.unrestorable.append(label)
        elif (parts := containers.take_apart(value, self._backend)) is None:
            self._visit_opaque(value, initial if is_alike else None, label)
        else:
            if parts.in_place:
                self._seen[id(value)] = value
            if not is_alike:
                blank = containers.blank(kind, containers.hints(value), self._own)
                if containers.take_apart(blank, self._backend) is None:
                    self.unrestorable.append(label)
                    return
                initial = outline(blank, self._backend)
            elif not initial.has_arrays and initial.value is not value:
                self.replacements[id(value)] = value
            for position, (key, child) in enumerate(parts.items):
                has_key = position < len(initial.keys)
                self._visit(key, initial.keys[position] if has_key else Outline(), path)
                counterpart = initial.children.get(codec.lookup_key(key)) or Outline()
                self._visit(child, counterpart, codec.extend_path(path, key))

    def _visit_opaque(self, value: Any, initial: Outline | None, label: str) -> None:
        if initial is None:
            if containers.find_own(containers.kind_of(value), self._own) is not value:
                self.unrestorable.append(label)
            return
        changes = isinstance(value, Iterator | np.ndarray) and not isinstance(value, InputQueue)
        if changes or (initial.value is not value and not _is_only_code(value)):
            self.reset.append(label)


def _code(value: Any) -> types.CodeType | None:
    is_function = isinstance(value, types.FunctionType | types.MethodType)
    return getattr(value, "__code__", None) if is_function else None


def _is_only_code(value: Any) -> bool:
    is_function = isinstance(value, types.FunctionType)
    return is_function and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
