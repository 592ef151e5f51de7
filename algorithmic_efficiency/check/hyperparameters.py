"""Whether the names that a submission reads are those of its search space.

A short run takes only some branches, at one point. So what it reads is completed from the source.
"""

import ast
import contextlib
import difflib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from algorithmic_efficiency.check.launch import Launch
from algorithmic_efficiency.check.results import Result, found, listed, not_checked, passed
from algorithmic_efficiency.rules.search_space import Point

_READ_BY_HARNESS = ("dropout_rate", "aux_dropout_rate")
_ARGUMENT = "hyperparameters"
_TAKE_THE_POINT = ("init_optimizer_state", "data_selection", "update_params", "prepare_for_eval")
# Ways to read an object's attributes without naming them.
_BY_COMPUTED_NAME = {"vars", "__dict__", "getattr", "_asdict"}


def watched(point: Any, note: Callable[[str, str], None]) -> Any:
    """The same named tuple, which notes each "read", and when it is taken "whole"."""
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
    """The hyperparameter whose absence has caused the error."""
    if isinstance(error, AttributeError) and type(error.obj).__name__ == "Hyperparameters":
        return error.name
    return None


def judge(point: Point | None, launch: Launch) -> Result:
    if not launch.notes("loaded"):
        return not_checked("The submission could not be loaded.")
    trees = {}
    for file in {file for note in launch.notes("sources") for file in note["files"]}:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            trees[file] = ast.parse(Path(file).read_bytes())
    own = [tree for file, tree in trees.items() if launch.job.is_own(file)]
    if point is None:
        return _judge_self_tuning(own, launch)

    problems, required = [], [name for tree in own for name in _required(tree)]
    required += [note["text"] for note in launch.notes("absent")]
    if absent := [name for name in required if name not in point]:
        problems.append(
            f"It reads {listed(_with_nearest(name, point) for name in absent)}, which the search "
            "space lacks. Add that there, or read it with getattr and a default."
        )
    if launch.failure:
        return found(*problems) if problems else not_checked("The run did not finish.")

    is_whole = bool(launch.notes("whole"))
    if any(Path(file).parts[-2:] == ("_shared", "user_settings.py") for file in trees):
        # define_submission takes the point whole only to hand it on as attributes, and it has
        # none of the bundled algorithms' settings.
        trees = {f: t for f, t in trees.items() if Path(f).parts[-2:] != ("_shared", "settings.py")}
        is_whole = any(_BY_COMPUTED_NAME & _identifiers(tree) for tree in own)
    used = {*_READ_BY_HARNESS, *(note["text"] for note in launch.notes("read"))}
    used.update(name for tree in trees.values() for name in _mentioned(tree, is_whole))
    unread = [name for name in point if name not in used]
    if unread and not is_whole:
        problems.append(
            f"It never reads {listed(unread)}, so trials that differ only there are the same. "
            "Use that, or remove it from the search space."
        )
    if problems:
        return found(*problems)
    if unread:
        return not_checked(
            f"None is missing. But it takes the point whole and never names {listed(unread)}, "
            "so make sure yourself that this has an effect."
        )
    return passed("It reads every name of the search space, and needs no other.")


def _judge_self_tuning(own: list[ast.Module], launch: Launch) -> Result:
    if launch.failure is None:
        return passed("It runs without any, as self-tuning requires.")
    match = re.search(r"'NoneType' object has no attribute '(\w+)'", launch.failure.text)
    if match and any(match[1] in _required(tree) for tree in own):
        return found(
            f"It reads {match[1]}, but self-tuning passes None for the hyperparameters. "
            "Give it defaults, or pass --tuning_search_space."
        )
    return not_checked("The run did not finish.")


def _with_nearest(name: str, point: Point) -> str:
    nearest = difflib.get_close_matches(name, point, n=1, cutoff=0.8)
    return f"{name} (not {nearest[0]})" if nearest else name


def _identifiers(tree: ast.Module) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(tree)}


def _mentioned(tree: ast.Module, is_whole: bool) -> Iterator[str]:
    """The names that this source might read. A name that it merely defines is not among them."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self")) if not is_whole:
                pass
            case ast.Attribute(attr=name, ctx=ast.Load()):
                yield name
            case ast.Subscript(slice=ast.Constant(value=str(name)), ctx=ast.Load()) if is_whole:
                yield name
            case ast.Call(args=arguments):
                yield from (str(a.value) for a in arguments if isinstance(a, ast.Constant))
            case ast.arg(arg=name) if is_whole:
                yield name


def _required(tree: ast.Module) -> list[str]:
    """The names that the submission's functions read without first asking if they are there."""
    # hasattr and its like spell the name as a string.
    spared = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    names = []
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and function.name in _TAKE_THE_POINT:
            nodes = list(ast.walk(function))
            holders = _holders(nodes)
            tried = {n for node in nodes if isinstance(node, ast.Try) for n in ast.walk(node)}
            for node in nodes:
                match node:
                    case ast.Attribute(value=ast.Name(id=holder), attr=name) if holder in holders:
                        is_tuples = name.startswith("_") or hasattr(tuple, name)
                        if not (is_tuples or name in spared or node in tried):
                            names.append(name)
    return names


def _holders(nodes: list[ast.AST]) -> set[str]:
    """The variables of a function that can hold nothing but the point."""
    stores = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    parameters = [node.arg for node in nodes if isinstance(node, ast.arg)]
    if _ARGUMENT in stores or parameters.count(_ARGUMENT) != 1:
        return set()
    holders = {_ARGUMENT}
    for node in nodes:
        match node:
            case ast.Assign(
                targets=[ast.Name(id=alias)],
                value=ast.Name(id=source)
                | ast.BoolOp(op=ast.Or(), values=[ast.Name(id=source), _]),
            ) if source == _ARGUMENT and (stores + parameters).count(alias) == 1:
                holders.add(alias)
    return holders
