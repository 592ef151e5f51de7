"""State of any shape to a JSON tree and the bytes of its arrays, and back.

Nothing is pickled. Loading walks the saved tree beside a template, the state that the submission
has just initialised, and fills the template's own objects wherever they match. Functions and other
things without state are taken from the template. Objects that were shared stay shared.

A node is a JSON scalar, or an object with one of these keys:
  array    the digest of a framework array's bytes, with `facts` and its `memory` number
  numpy    the same for a NumPy array or scalar, with `dtype` and `shape`
  bytes    in hexadecimal
  value    the type of one of values.py's, with its `arguments`
  enum     a member's name, with its `type`
  items    [key, value] pairs, with the container's `type`, and `new` if it took another's place
  kept     the name of something that is taken from the template
  ref      the `id` of an earlier node
"""

import copy
import enum
import hashlib
import types
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import containers, values

_SCALARS = (type(None), bool, int, float, str)
_NAMED = (type, types.FunctionType)


class _Absent:
    """Stands where the template has nothing."""


_ABSENT = _Absent()


class UnrestorableError(Exception):
    """The saved state has something that neither the file nor the template can supply."""


def _is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OV"


def is_data(value: Any, backend: Backend) -> bool:
    """Whether the file alone holds all of it, and it has no parts."""
    if type(value) in _SCALARS or isinstance(value, bytes):
        return True
    return backend.is_array(value) or _is_numpy(value) or values.describe(value) is not None


class Encoder:
    def __init__(self, backend: Backend, replacements: Collection[int] = ()) -> None:
        """`replacements` are the ids of containers to load over a copy of the template's."""
        self._backend, self._replacements = backend, replacements
        # Digest -> bytes.
        self.blobs: dict[str, np.ndarray] = {}
        # Holding the objects stops their ids from being used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._memories: dict[int, int] = {}

    def encode(self, value: Any, path: str) -> Any:
        if type(value) in _SCALARS:
            return value
        if id(value) in self._seen:
            return {"ref": self._seen[id(value)][0]}
        if self._backend.is_array(value):
            content, facts = self._backend.dump_array(value)
            memory = self._memories.setdefault(self._backend.memory_id(value), len(self._memories))
            node = {"array": self._blob(content), "facts": facts, "memory": memory}
            return node | {"id": self._remember(value)}
        if _is_numpy(value):
            return {
                "numpy": self._blob(np.frombuffer(value.tobytes(), np.uint8)),
                "dtype": value.dtype.str,
                "shape": list(value.shape) if isinstance(value, np.ndarray) else None,
                "id": self._remember(value),
            }
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if described := values.describe(value):
            return {"value": described[0], "arguments": described[1]}
        kind = containers.kind_of(value)
        if isinstance(value, enum.Enum):
            return {"enum": value.name, "type": kind}
        parts = containers.take_apart(value, self._backend)
        if parts is None:
            return {"kept": kind, "named": isinstance(value, _NAMED)}

        node = {"type": kind, "id": self._remember(value) if parts.in_place else None}
        node |= containers.hints(value)
        if id(value) in self._replacements:
            node["new"] = True
        node["items"] = [
            [self.encode(key, path), self.encode(child, extend_path(path, key))]
            for key, child in parts.items
        ]
        return node

    def _remember(self, value: Any) -> int:
        self._seen[id(value)] = len(self._seen), value
        return len(self._seen) - 1

    def _blob(self, content: np.ndarray) -> str:
        digest = hashlib.sha256(content.data).hexdigest()[:32]
        self.blobs[digest] = content
        return digest


class Decoder:
    def __init__(
        self, backend: Backend, read_blob: Callable[[str], bytes], own_package: str
    ) -> None:
        """The classes of `own_package`, the submission, are made where the template has none."""
        self._backend, self._read_blob, self._own_package = backend, read_blob, own_package
        self._made: dict[int, Any] = {}
        self._filled: dict[int, Any] = {}
        self._memories: dict[int, int] = {}

    def decode(self, node: Any, template: Any, path: str) -> Any:
        if not isinstance(node, dict):
            return node
        if "ref" in node:
            return self._made[node["ref"]]
        if "items" in node:
            return self._container(node, template, path)
        if "array" in node or "numpy" in node:
            load = self._array if "array" in node else self._numpy
            self._made[node["id"]] = load(node, template)
            return self._made[node["id"]]
        if "bytes" in node:
            return bytes.fromhex(node["bytes"])
        if "value" in node:
            try:
                return values.make(node["value"], node["arguments"])
            except (ValueError, TypeError, KeyError, RuntimeError) as error:
                raise UnrestorableError(f"{path} ({node['value']}: {error})") from error
        if "enum" in node:
            is_alike = containers.kind_of(template) == node["type"]
            kind = type(template) if is_alike else containers.find(node["type"])
            if isinstance(kind, enum.EnumType):
                return kind[node["enum"]]
            raise UnrestorableError(f"{path} ({node['type']})")
        return self._kept(node, template, path)

    def _kept(self, node: dict[str, Any], template: Any, path: str) -> Any:
        name = node["kept"]
        if containers.kind_of(template) == name and isinstance(template, _NAMED) == node["named"]:
            return template
        # A file must not get to choose a library's function for the submission to call.
        if node["named"] and (own := containers.find_own(name, self._own_package)):
            return own
        raise UnrestorableError(f"{path} ({name})")

    def _array(self, node: dict[str, Any], template: Any) -> Any:
        usable = self._backend.is_array(template) and self._claim(template)
        if usable:
            # Arrays that started out in the same memory may have parted since.
            memory = self._backend.memory_id(template)
            usable = self._memories.setdefault(memory, node["memory"]) == node["memory"]
        content = self._read_blob(node["array"])
        return self._backend.load_array(content, node["facts"], template if usable else None)

    def _numpy(self, node: dict[str, Any], template: Any) -> Any:
        flat = np.frombuffer(self._read_blob(node["numpy"]), node["dtype"])
        return flat[0] if node["shape"] is None else flat.reshape(node["shape"]).copy()

    def _claim(self, template: Any) -> bool:
        """Whether this object of the template is still free to be filled."""
        if id(template) in self._filled:
            return False
        self._filled[id(template)] = template
        return True

    def _container(self, node: dict[str, Any], template: Any, path: str) -> Any:
        if containers.kind_of(template) != node["type"] or isinstance(template, type):
            template = containers.blank(node["type"], node, self._own_package)
        elif node["id"] is not None and (node.get("new") or not self._claim(template)):
            template = copy.copy(template)
        parts = containers.take_apart(template, self._backend)
        if parts is None:
            raise UnrestorableError(f"{path} ({node['type']})")
        if node["id"] is not None:
            self._made[node["id"]] = template

        children = {lookup_key(key): child for key, child in parts.items}
        items = []
        for position, (key_node, child_node) in enumerate(node["items"]):
            key_template = parts.items[position][0] if position < len(parts.items) else _ABSENT
            key = self.decode(key_node, key_template, path)
            child_template = children.get(lookup_key(key), _ABSENT)
            items.append((key, self.decode(child_node, child_template, extend_path(path, key))))
        try:
            return parts.rebuild(items)
        except (ValueError, TypeError, KeyError) as error:
            raise UnrestorableError(f"{path} ({node['type']}: {error})") from error


def lookup_key(key: Any) -> Any:
    # Optimizers use tensors as keys, which do not compare to a single truth value.
    if isinstance(key, tuple):
        return tuple(map(lookup_key, key))
    return key if type(key) in _SCALARS else (_ABSENT, id(key))


def extend_path(path: str, key: Any) -> str:
    return f"{path}[{key!r}]" if type(key) in _SCALARS else f"{path}[...]"
