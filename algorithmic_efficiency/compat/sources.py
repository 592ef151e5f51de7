"""Finds what a source file imports and refers to, from its syntax tree."""

import ast
import dataclasses
import functools
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    # The modules that it imports by absolute names.
    imports: frozenset[str]
    # The full names that it uses from them: `jnp.clip(x, a_min=0)` gives "jax.numpy",
    # "jax.numpy.clip" and "jax.numpy.clip(a_min=)".
    names: frozenset[str]


def read(path: Path) -> Source:
    """Parses a Python file without running it."""
    return _parse(path, path.read_bytes())


@functools.lru_cache(maxsize=256)
def _parse(path: Path, content: bytes) -> Source:
    nodes = list(ast.walk(ast.parse(content, str(path))))
    imports: set[str] = set()
    bound: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                imports.add(alias.name)
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imports.add(node.module)
            bound |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}

    def full_name(node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute) and (owner := full_name(node.value)):
            return f"{owner}.{node.attr}"
        return bound.get(node.id) if isinstance(node, ast.Name) else None

    names = {*bound.values(), *filter(None, map(full_name, nodes))}
    for node in nodes:
        if isinstance(node, ast.Call) and (function := full_name(node.func)):
            names.update(f"{function}({keyword.arg}=)" for keyword in node.keywords)
    return Source(path, frozenset(imports), frozenset(names))
