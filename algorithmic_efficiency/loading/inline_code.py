"""Identifying code that has no file, by walking from its functions to all that they use.

A pickle would not do: it holds the names of a notebook's temporary files, and random ids.
"""

import dataclasses
import dis
import linecache
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from algorithmic_efficiency.loading import source_hash, user_code

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_DEFINITIONS = (type, types.FunctionType, types.ModuleType)
# Python fills these in by itself, some of them only once the class has been used.
_CLASS_BOOKKEEPING = (
    *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__"),
    *("__dataclass_fields__", "__dataclass_params__", "__annotations__", "_abc_impl"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InlineCode:
    # Changes with the code's behaviour, and not from one session to the next.
    source_hash: str
    # The file names that its frames have.
    files: frozenset[str]
    # The top-level modules that it refers to, and the modules that it imports as it runs.
    modules: frozenset[str]
    imports: frozenset[str]
    # The cells or scripts that define it, as far as Python still has them.
    text: str


def examine(
    functions: Mapping[str, Any], also_runs_in: str, *, is_workload: bool = False
) -> InlineCode:
    """Walks the functions. `also_runs_in` is the file whose code unpickles them elsewhere.

    A workload's code may refer to a whole dataset, and to Flax modules. `is_workload` copes with
    both, but gives other hashes than those that submissions have recorded.
    """
    walk = _Walk(is_workload)
    hashed = source_hash.of_bytes(walk.describe(dict(functions)))
    texts = ("".join(linecache.getlines(file)) for file in walk.files)
    return InlineCode(
        source_hash=hashed,
        files=frozenset({*walk.files, also_runs_in}),
        modules=frozenset(walk.modules - sys.stdlib_module_names - {"algorithmic_efficiency"}),
        imports=frozenset(walk.imports),
        text="\n\n".join(filter(None, texts)),
    )


class _Walk:
    def __init__(self, is_workload: bool = False) -> None:
        self._is_workload = is_workload
        self.files: dict[str, None] = {}
        self.modules: set[str] = set()
        self.imports: set[str] = set()
        # Holding the objects stops their ids from being used again.
        self._seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> Iterator[bytes]:
        """Yields the bytes to hash for `value`."""
        yield type(value).__qualname__.encode()
        if isinstance(value, _SCALARS):
            yield f"{len(text := repr(value))}:{text}".encode(errors="backslashreplace")
        elif isinstance(value, set | frozenset):
            yield from sorted(b"".join(_Walk().describe(member)) for member in value)
        elif id(value) in self._seen:
            yield str(self._seen[id(value)][0]).encode()
        else:
            self._seen[id(value)] = len(self._seen), value
            for part in self._parts(value):
                yield from self.describe(part)
            # Whether two equal tuples are one object can differ between sessions.
            if not isinstance(value, _DEFINITIONS):
                del self._seen[id(value)]
        yield b";"

    def _parts(self, value: Any) -> list[Any]:
        """Returns the values on which the behaviour of `value` depends."""
        if isinstance(value, _DEFINITIONS):
            return self._parts_of_definition(value)
        if isinstance(value, dict | types.MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, types.CellType):
            try:
                return [value.cell_contents]
            except ValueError:
                return []
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        # What jax.jit, functools.cache and staticmethod make.
        if "__wrapped__" in dir(value):
            return [value.__wrapped__]
        if hasattr(value, "__array__") and hasattr(value, "tolist"):
            if self._is_workload:
                # Not at the top, since importing the API loads this module and must not load NumPy.
                from algorithmic_efficiency.defined import examples

                if hashed := examples.hash_of_array(value):
                    return [hashed]
            return [str(getattr(value, "dtype", "")), repr(value.tolist())]
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            # A lock or an open file says nothing about the algorithm.
            return []
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _parts_of_definition(self, value: Any) -> list[Any]:
        """The user's own functions, classes and modules count whole, and others by their name."""
        if isinstance(value, types.FunctionType):
            # A decorator's wrapper has the name and module of what it wraps.
            module, file = value.__globals__.get("__name__", ""), value.__code__.co_filename
            if not user_code.is_users(file):
                self.modules.add(module.partition(".")[0])
                return [module, value.__code__.co_qualname, value.__closure__]
            self.files[file] = None
            self.imports.update(_names(value.__code__, "IMPORT_NAME"))
            names = {*_names(value.__code__, "LOAD_GLOBAL", "LOAD_NAME")} & value.__globals__.keys()
            used = {name: value.__globals__[name] for name in sorted(names)}
            return [
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                value.__closure__,
                used,
            ]

        is_module = isinstance(value, types.ModuleType)
        module = value.__name__ if is_module else str(value.__module__)
        home = sys.modules.get(module)
        if module != "__main__" and home and not user_code.is_users(vars(home).get("__file__")):
            self.modules.add(module.partition(".")[0])
            return [module, None if is_module else value.__qualname__]
        if is_module:
            return [module, {k: v for k, v in vars(value).items() if not k.startswith("__")}]
        members = {k: v for k, v in vars(value).items() if k not in _CLASS_BOOKKEEPING}
        if self._is_workload:
            # The docstring that is generated for a Flax module has a memory address in it.
            members.pop("__doc__", None)
        return [value.__qualname__, value.__bases__, members]


def _names(code: types.CodeType, *operations: str) -> Iterator[str]:
    """Yields the names that these bytecode operations use, in nested functions too."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in operations:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant, *operations)
