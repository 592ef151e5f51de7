"""Converts state of any shape to a JSON tree and the bytes of its arrays, and back.

Nothing is pickled. Loading fills the objects of a template wherever they match (see walk.py).
Objects that were shared stay shared, and views of a tensor stay views.

A node is a JSON scalar, or an object with one of these keys:
  array    the digest of a framework array's bytes, with the backend's `facts` about the array,
           and a `memory` number that is equal for arrays that share memory. If the state holds the
           array's `id()` or `data_ptr()` as an integer, also its `addresses`.
  numpy    the digest of a NumPy array's or scalar's bytes, with `dtype` and `shape`
  bytes    the bytes in hexadecimal
  value    the type of a value that values.py knows, with its `arguments`
  enum     a member's name, with its `type`
  items    [key, value] pairs, with the container's `type`, and `new` if it has replaced the
           container that the state began with
  kept     the name of something that is taken from the template. `named` is true if it is a
           class or a function, and false if it is an instance of the class of that name.
  ref      the `id` of an earlier node
"""

import collections
import copy
import enum
import hashlib
import logging
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import containers, names, values, walk
from algorithmic_efficiency.checkpoint.walk import SCALAR_TYPES, Node

# A class's name and the key of one of its `Parts.optional` items.
Attribute = tuple[str, Any]

_log = logging.getLogger(__name__)


class UnrestorableError(Exception):
    """The saved state has something that neither the file nor the template can supply."""


def _is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OV"


def is_data(value: Any, backend: Backend) -> bool:
    """Returns whether a checkpoint stores `value` whole, in a node that has no children."""
    if type(value) in SCALAR_TYPES or isinstance(value, bytes):
        return True
    return backend.is_array(value) or _is_numpy(value) or values.describe(value) is not None


def _addresses(array: Any) -> list[int]:
    """Returns the integers under which some optimizers keep a tensor's state."""
    pointer = array.data_ptr() if hasattr(array, "data_ptr") else 0
    # An empty tensor's pointer is 0, which is no address.
    return [id(array), pointer or id(array)]


def decode_data(node: Node, read_blob: Callable[[str], bytes]) -> Any:
    """Returns the value of a `numpy`, `bytes` or `value` node."""
    if "numpy" in node:
        flat = np.frombuffer(read_blob(node["numpy"]), node["dtype"])
        return flat[0] if node["shape"] is None else flat.reshape(node["shape"]).copy()
    if "bytes" in node:
        return bytes.fromhex(node["bytes"])
    return values.make(node["value"], node["arguments"])


class Encoder:
    """Builds the tree. The arrays stay on their devices until `dump_arrays` is called."""

    def __init__(self, backend: Backend, left_out: Collection[Attribute] = ()) -> None:
        self._backend, self._left_out = backend, left_out
        # Each node and the object that it stands for, by the node's `id()`. Holding the objects
        # also stops Python from reusing their ids.
        self._sources: dict[int, tuple[Node, Any]] = {}
        self._node_ids: dict[int, int] = {}
        self._optional: dict[int, Attribute] = {}
        self._integers: set[int] = set()
        self.arrays: list[tuple[Node, Any]] = []

    def source(self, node: Node) -> Any:
        """Returns the object that `node` was made from."""
        return self._sources[id(node)][1]

    def optional_attribute(self, node: Any) -> Attribute | None:
        """Returns the attribute that `node` holds, if a checkpoint can do without it."""
        return self._optional.get(id(node))

    def encode(self, value: Any) -> Any:
        if type(value) is int:
            self._integers.add(value)
        if type(value) in SCALAR_TYPES:
            return value
        node = self._make_node(value)
        self._sources[id(node)] = node, value
        return node

    def _make_node(self, value: Any) -> Node:
        if id(value) in self._node_ids:
            return {"ref": self._node_ids[id(value)]}
        if self._backend.is_array(value) or _is_numpy(value):
            node: Node = {"id": self._number(value)}
            self.arrays.append((node, value))
            return node
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if described := values.describe(value):
            return {"value": described[0], "arguments": described[1]}
        name = names.name_of(value)
        if isinstance(value, enum.Enum):
            return {"enum": value.name, "type": name}
        parts = containers.flatten(value, self._backend)
        if parts is None:
            return {"kept": name, "named": names.is_definition(value)}

        node = {"type": name, "id": self._number(value) if parts.in_place else None}
        node |= containers.construction_arguments(value)
        items = node["items"] = []
        for key, child in parts.items:
            is_optional = bool(parts.optional) and key in parts.optional
            if is_optional and (name, key) in self._left_out:
                continue
            items.append([self.encode(key), self.encode(child)])
            if is_optional and isinstance(items[-1][1], dict):
                self._optional[id(items[-1][1])] = name, key
        return node

    def _number(self, value: Any) -> int:
        return self._node_ids.setdefault(id(value), len(self._node_ids))

    def dump_arrays(self) -> dict[str, np.ndarray]:
        """Completes the nodes of the arrays, and returns their bytes by digest."""
        backend, blobs = self._backend, {}

        def store(content: np.ndarray) -> str:
            digest = hashlib.sha256(content.data).hexdigest()[:32]
            blobs[digest] = content
            return digest

        memories = {id(a): backend.memory_id(a) for _, a in self.arrays if backend.is_array(a)}
        users = collections.Counter(memories.values())
        numbers = {memory: number for number, memory in enumerate(users)}
        for node, array in self.arrays:
            if (memory := memories.get(id(array))) is not None:
                content, facts = backend.dump_array(array, shares_memory=users[memory] > 1)
                node.update(array=store(content), facts=facts, memory=numbers[memory])
                if self._integers.intersection(addresses := _addresses(array)):
                    node["addresses"] = addresses
            else:
                node["numpy"] = store(np.frombuffer(array.tobytes(), np.uint8))
                node["dtype"] = array.dtype.str
                node["shape"] = list(array.shape) if isinstance(array, np.ndarray) else None
        return blobs


class Decoder(walk.Walk):
    """Restores a saved tree over a template, whose objects it changes."""

    def __init__(
        self, backend: Backend, read_blob: Callable[[str], bytes], submission_package: str
    ) -> None:
        super().__init__(submission_package)
        self._backend, self._read_blob = backend, read_blob
        self._restored: dict[int, Any] = {}
        # The template's objects that are already in use, by `id()`.
        self._claimed: dict[int, Any] = {}
        # For each piece of the template's memory, the saved `memory` number that it now holds.
        self._memory_contents: dict[int, int] = {}
        # For each saved `memory` number, the first array that was restored in it.
        self._first_arrays: dict[int, Any] = {}
        # The new address for each saved one, of the arrays that have been restored so far.
        self._moved: dict[int, int] = {}

    def integer(self, saved: int) -> int:
        return self._moved.get(saved, saved)

    def load_data(self, node: Node, template: Any, path: str) -> Any:
        if "ref" in node:
            return self._restored[node["ref"]]
        if "array" in node:
            value = self._load_array(node, template, path)
            if "addresses" in node:
                self._moved.update(zip(node["addresses"], _addresses(value), strict=True))
        else:
            try:
                value = decode_data(node, self._read_blob)
            except (ValueError, TypeError, KeyError, RuntimeError) as error:
                raise UnrestorableError(f"{path} ({node.get('value')}: {error})") from error
        if "id" in node:
            self._restored[node["id"]] = value
        return value

    def _load_array(self, node: Node, template: Any, path: str) -> Any:
        backend, memory = self._backend, node["memory"]
        if not (backend.is_array(template) and self._claim(template)):
            template = None
        # Arrays that shared memory at the start may have been separated since.
        may_overwrite = (
            template is not None
            and self._memory_contents.setdefault(backend.memory_id(template), memory) == memory
        )
        base = self._first_arrays.get(memory)
        content = self._read_blob(node["array"])
        array = backend.load_array(
            content, node["facts"], template, may_overwrite=may_overwrite, base=base
        )
        if base is None:
            self._first_arrays[memory] = array
            return array
        # Format 1 did not record views. Autograd's own, among the gradients, do no harm as copies.
        is_copy = content and backend.memory_id(array) != backend.memory_id(base)
        if is_copy and "['gradients']" not in path:
            _log.warning(
                "%s was a view of another tensor, and is restored as a copy: the checkpoint does "
                "not say where it lay. If the submission writes through it, start the trial again.",
                path,
            )
        return array

    def _claim(self, template: Any) -> bool:
        """Marks an object of the template as in use, and returns whether it was still free."""
        if id(template) in self._claimed:
            return False
        self._claimed[id(template)] = template
        return True

    def keep(self, node: Node, template: Any, path: str) -> Any:
        return template

    def use_found(self, node: Node, found: Any, path: str) -> Any:
        return found

    def open_existing(self, node: Node, template: Any, path: str) -> walk.Opened | None:
        if node["id"] is not None and (node.get("new") or not self._claim(template)):
            template = copy.copy(template)
        return self.open_new(node, template, path)

    def open_new(self, node: Node, empty: Any, path: str) -> walk.Opened | None:
        parts = containers.flatten(empty, self._backend)
        if parts is None:
            return None
        if node["id"] is not None:
            self._restored[node["id"]] = empty

        def fill(items: containers.Items) -> Any:
            try:
                return parts.rebuild(items)
            except (ValueError, TypeError, KeyError) as error:
                raise UnrestorableError(f"{path} ({node['type']}: {error})") from error

        children = [walk.Child(walk.lookup_key(key), key, value) for key, value in parts.items]
        return walk.Opened(children, fill)

    def fail(self, node: Node, path: str) -> Any:
        raise UnrestorableError(f"{path} ({node.get('kept') or node['type']})")
