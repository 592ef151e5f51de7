"""Maps over nested lists, tuples, named tuples and mappings, without a framework."""

from collections.abc import Callable, Mapping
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
