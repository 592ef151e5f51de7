"""Finds out, before a checkpoint is written, what a resumed trial could not restore from it.

A checkpoint is restored over the state that a new launch has just initialized. An outline of this
launch's initial state stands in for that here. It holds no array, so it keeps no memory alive.
"""

import collections
import dataclasses
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import codec, containers, names, walk
from algorithmic_efficiency.checkpoint.walk import Node
from algorithmic_efficiency.data.streams import InputQueue


@dataclasses.dataclass
class Outline:
    """The types and the nesting of an object."""

    signature: walk.Signature
    code: types.CodeType | None = None
    has_arrays: bool = False
    # The object itself, unless it has arrays.
    value: Any = None
    # None if the object cannot be flattened.
    children: list[walk.Child] | None = None


_DATA = Outline(walk.Signature("", is_definition=False, is_class=False))
_ARRAY = dataclasses.replace(_DATA, has_arrays=True)


def outline(state: Any, backend: Backend) -> Outline:
    # Holding the objects stops Python from reusing their ids.
    made: dict[int, tuple[Outline, Any]] = {}

    def visit(value: Any) -> Outline:
        if id(value) in made:
            return made[id(value)][0]
        if codec.is_data(value, backend):
            return _ARRAY if backend.is_array(value) or isinstance(value, np.ndarray) else _DATA
        result = Outline(walk.signature(value), _code(value))
        made[id(value)] = result, value
        if parts := containers.flatten(value, backend):
            result.children = [
                walk.Child(walk.lookup_key(key), visit(key), visit(child))
                for key, child in parts.items
            ]
            result.has_arrays = any(child.value.has_arrays for child in result.children)
        result.value = None if result.has_arrays else value
        return result

    return visit(state)


@dataclasses.dataclass
class Encoded:
    """A state's tree, and what would go wrong in restoring it."""

    encoder: codec.Encoder
    tree: dict[str, Any]
    # The objects that could not be restored at all.
    unrestorable: list[str]
    # A sentence about each object that would be restored, but not as it is now.
    warnings: list[str]


def encode_and_check(
    state: dict[str, Any], initial: Outline, backend: Backend, submission_package: str
) -> Encoded:
    """Encodes `state`, leaving out the optional attributes that could not be restored."""
    templates = {child.lookup_key: child.value for child in initial.children or ()}
    left_out: dict[codec.Attribute, str] = {}
    while True:
        encoder = codec.Encoder(backend, left_out)
        tree = {key: encoder.encode(value) for key, value in state.items()}
        check = Check(encoder, backend, submission_package)
        for key, node in tree.items():
            check.visit(node, templates.get(key, walk.ABSENT), key)
        if not check.to_leave_out:
            break
        left_out |= check.to_leave_out
    warnings = [
        f"Checkpoints cannot hold {label}: a resumed trial starts it afresh."
        for label in (*check.reset, *left_out.values())
    ]
    warnings += [
        f"The NumPy array {path} shares memory with another array, and a resumed trial gets a "
        "copy that does not. Make the view anew in each step, or keep a tensor instead."
        for path in check.numpy_views()
    ]
    return Encoded(encoder, tree, check.unrestorable, warnings)


class Check(walk.Walk):
    """Walks a tree that was just encoded, and compares each decision with the real object.

    It changes no state. It marks the nodes of containers that have replaced the initial ones.
    """

    def __init__(self, encoder: codec.Encoder, backend: Backend, submission_package: str) -> None:
        super().__init__(submission_package)
        self._encoder, self._backend = encoder, backend
        self._numpy_paths: dict[int, str] = {}
        # What a resumed trial would have as it was at the start.
        self.reset: list[str] = []
        self.unrestorable: list[str] = []
        self.to_leave_out: dict[codec.Attribute, str] = {}

    def visit(self, node: Any, template: Any, path: str) -> Any:
        known = len(self.unrestorable)
        result = super().visit(node, _DATA if template is walk.ABSENT else template, path)
        if len(self.unrestorable) > known and (attribute := self._encoder.optional_attribute(node)):
            self.to_leave_out[attribute] = self.unrestorable[known]
            del self.unrestorable[known:]
        return result

    def signature(self, template: Outline) -> walk.Signature:
        return template.signature

    def value(self, template: Outline) -> Any:
        return template.value

    def load_data(self, node: Node, template: Outline, path: str) -> Any:
        value = self._encoder.source(node)
        if isinstance(value, np.ndarray):
            self._numpy_paths.setdefault(id(value), path)
        return value

    def keep(self, node: Node, template: Outline, path: str) -> Any:
        value = self._encoder.source(node)
        if _code(value) is not template.code:
            return self.fail(node, path)
        # The harness restores the input queue's position itself.
        is_stateful = isinstance(value, Iterator | np.ndarray) and not isinstance(value, InputQueue)
        if is_stateful or (value is not template.value and not _is_plain_function(value)):
            self.reset.append(_label(value, path))
        return value

    def use_found(self, node: Node, found: Any, path: str) -> Any:
        return found if found is self._encoder.source(node) else self.fail(node, path)

    def open_existing(self, node: Node, template: Outline, path: str) -> walk.Opened | None:
        value = self._encoder.source(node)
        if _code(value) is not template.code:
            return None
        # Filling the initial container could overwrite one of the submission's constants.
        if not template.has_arrays and value is not template.value:
            node["new"] = True
        return self._open(node, template)

    def open_new(self, node: Node, empty: Any, path: str) -> walk.Opened | None:
        return self._open(node, outline(empty, self._backend))

    def _open(self, node: Node, template: Outline) -> walk.Opened | None:
        if template.children is None:
            return None
        return walk.Opened(template.children, lambda _: self._encoder.source(node))

    def fail(self, node: Node, path: str) -> Any:
        value = self._encoder.source(node)
        self.unrestorable.append(_label(value, path))
        return value

    def numpy_views(self) -> list[str]:
        """Returns the paths of the writable NumPy arrays that are views of other saved arrays."""
        arrays = [array for _, array in self._encoder.arrays]
        views = [
            array
            for array in arrays
            if id(array) in self._numpy_paths and array.base is not None and array.flags.writeable
        ]
        if not views:
            return []
        users = collections.Counter(map(self._memory_id, arrays))
        return [self._numpy_paths[id(view)] for view in views if users[self._memory_id(view)] > 1]

    def _memory_id(self, array: Any) -> int:
        while isinstance(array, np.ndarray) and array.base is not None:
            array = array.base
        return self._backend.memory_id(array) if self._backend.is_array(array) else id(array)


def _label(value: Any, path: str) -> str:
    return f"{path} ({names.name_of(value).rpartition(':')[2]})"


def _code(value: Any) -> types.CodeType | None:
    is_function = isinstance(value, types.FunctionType | types.MethodType)
    return getattr(value, "__code__", None) if is_function else None


def _is_plain_function(value: Any) -> bool:
    """Returns whether `value` is a function with no closure and no default arguments."""
    is_function = isinstance(value, types.FunctionType)
    return is_function and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
