"""The one walk over a saved tree, which decides where each restored object comes from.

A checkpoint is restored over a template: the state that the submission has just initialized.

  saved node             the template has the same type      it does not
  container or object    the template's is filled            an empty one is made and filled
  function, lock, ...    the template's is kept              looked up in the submission's code
  enum member            looked up in the template's enum    looked up in the loaded modules

`codec.Decoder` acts on these decisions. `restorability.Check` only notes them, before saving.
"""

import abc
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from algorithmic_efficiency.checkpoint import containers, names

# A JSON object of the saved tree. codec.py lists the kinds.
Node = dict[str, Any]
SCALAR_TYPES = (type(None), bool, int, float, str)


class _Absent:
    """Stands where the template has nothing."""


ABSENT = _Absent()


class Signature(NamedTuple):
    """What the walk needs to know about an object of the template."""

    name: str
    is_definition: bool
    is_class: bool
    packages: frozenset[str] = frozenset()


class Child(NamedTuple):
    """One item of a container of the template."""

    lookup_key: Any
    key: Any
    value: Any


class Opened(NamedTuple):
    """A container of the template that is ready to be filled."""

    children: list[Child]
    fill: Callable[[containers.Items], Any]


def signature(value: Any) -> Signature:
    kind: Any = type(value)
    is_class, packages = isinstance(value, type), names.packages_of(kind)
    return Signature(names.name_of(value), names.is_definition(value), is_class, packages)


def lookup_key(key: Any) -> Any:
    """Returns a stand-in for a dict key. Optimizers use tensors as keys, which `==` cannot test."""
    if isinstance(key, tuple):
        return tuple(map(lookup_key, key))
    return key if type(key) in (*SCALAR_TYPES, bytes) else (ABSENT, id(key))


def extend_path(path: str, key: Any) -> str:
    return f"{path}[{key!r}]" if type(key) in SCALAR_TYPES else f"{path}[...]"


class Walk(abc.ABC):
    """Visits a saved tree beside a template. `path` is a node's place, as messages show it."""

    def __init__(self, submission_package: str) -> None:
        self._submission_package = submission_package
        # The third-party packages of the template's objects so far. An optimizer from one of them
        # may make its helpers only on its first step, so their other classes can be made too.
        self._packages: set[str] = set()

    def visit(self, node: Any, template: Any, path: str) -> Any:
        """Returns the object that `node` stands for."""
        if not isinstance(node, dict):
            return node
        if "items" in node:
            return self._visit_container(node, template, path)
        if "enum" in node:
            return self._visit_enum(node, template, path)
        if "kept" in node:
            return self._visit_opaque(node, template, path)
        return self.load_data(node, template, path)

    def _visit_enum(self, node: Node, template: Any, path: str) -> Any:
        is_same_type = self.signature(template).name == node["type"]
        kind = type(self.value(template)) if is_same_type else names.find(node["type"])
        if isinstance(kind, enum.EnumType) and node["enum"] in kind.__members__:
            return self.use_found(node, kind[node["enum"]], path)
        return self.fail(node, path)

    def _visit_opaque(self, node: Node, template: Any, path: str) -> Any:
        present = self.signature(template)
        if (present.name, present.is_definition) == (node["kept"], node["named"]):
            return self.keep(node, template, path)
        # Only the submission's own: a file must not choose a library's function for it to call.
        found = node["named"] and names.find_in_submission(node["kept"], self._submission_package)
        return self.use_found(node, found, path) if found else self.fail(node, path)

    def _visit_container(self, node: Node, template: Any, path: str) -> Any:
        present = self.signature(template)
        if names.is_same_class(node["type"], present.name) and not present.is_class:
            self._packages |= present.packages
            opened = self.open_existing(node, template, path)
        else:
            empty = containers.make_empty(
                node["type"], node, self._submission_package, self._packages
            )
            opened = self.open_new(node, empty, path)
        if opened is None:
            return self.fail(node, path)

        children = opened.children
        by_key = {child.lookup_key: child.value for child in children}
        items = []
        for position, (key, value) in enumerate(node["items"]):
            if isinstance(key, dict):
                key_template = children[position].key if position < len(children) else ABSENT
                key = self.visit(key, key_template, path)
            elif type(key) is int:
                key = self.integer(key)
            if isinstance(value, dict):
                value_template = by_key.get(lookup_key(key), ABSENT)
                value = self.visit(value, value_template, extend_path(path, key))
            elif type(value) is int:
                value = self.integer(value)
            items.append((key, value))
        return opened.fill(items)

    def integer(self, saved: int) -> int:
        """Returns what a saved integer is in this process."""
        return saved

    def signature(self, template: Any) -> Signature:
        return signature(template)

    def value(self, template: Any) -> Any:
        """Returns the object that `template` stands for."""
        return template

    @abc.abstractmethod
    def load_data(self, node: Node, template: Any, path: str) -> Any:
        """Handles an array, another value that the file holds whole, or a reference."""

    @abc.abstractmethod
    def keep(self, node: Node, template: Any, path: str) -> Any:
        """Handles an object that is taken from the template as it is."""

    @abc.abstractmethod
    def use_found(self, node: Node, found: Any, path: str) -> Any:
        """Handles an object that was looked up by its name."""

    @abc.abstractmethod
    def open_existing(self, node: Node, template: Any, path: str) -> Opened | None:
        """Prepares to fill a container of the template. Returns None if it cannot be filled."""

    @abc.abstractmethod
    def open_new(self, node: Node, empty: Any, path: str) -> Opened | None:
        """Prepares to fill a new container, which is None if none could be made."""

    @abc.abstractmethod
    def fail(self, node: Node, path: str) -> Any:
        """Handles an object that neither the file nor the template can supply."""
