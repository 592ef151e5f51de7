"""Maps over nested lists, tuples, named tuples and mappings, without a framework."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def map_leaves(function: Callable[[Any, str], Any], tree: Any, path: str = "") -> Any:
    """Returns the same nesting, with each leaf replaced by `function(leaf, its_path)`.

    Mappings come back as dicts, and tuples without field names as plain tuples.
    """
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, v, f"{path}[{key!r}]") for key, v in tree.items()}
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        fields = zip(tree._fields, tree, strict=True)
        return type(tree)(*(map_leaves(function, v, f"{path}.{name}") for name, v in fields))
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, v, f"{path}[{index}]") for index, v in enumerate(tree)]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree, path)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(lambda leaf, _: found.append(leaf), tree)
    return found


def combine(function: Callable[[Sequence[Any]], Any], trees: Sequence[Any]) -> Any:
    """Returns the trees' common nesting, with `function` of all their leaves at each place."""
    first = trees[0]
    if isinstance(first, Mapping):
        return {key: combine(function, [tree[key] for tree in trees]) for key in first}
    if isinstance(first, list | tuple):
        items = [combine(function, parts) for parts in zip(*trees, strict=True)]
        return getattr(type(first), "_make", type(first))(items)
    return function(trees)
