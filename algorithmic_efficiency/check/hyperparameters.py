"""Whether the names that a submission reads are those of its search space.

A short run takes only some branches, at one point. So the source is searched for more reads.
"""

import ast
import contextlib
import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency.check.results import Result, found, listed, not_checked, passed
from algorithmic_efficiency.check.watched_run import WatchedRun
from algorithmic_efficiency.rules.search_space import Point
from algorithmic_efficiency.training.hyperparameter_reads import READ_BY_HARNESS

_ARGUMENT = "hyperparameters"
_TAKE_THE_POINT = ("init_optimizer_state", "data_selection", "update_params", "prepare_for_eval")
# Ways to read an object's attributes without naming them.
_BY_COMPUTED_NAME = {"vars", "__dict__", "getattr", "_asdict"}


def check(point: Point | None, run: WatchedRun) -> Result:
    if not run.notes("loaded"):
        return not_checked("The submission could not be loaded.")
    trees = {}
    for file in {file for note in run.notes("sources") for file in note["files"]}:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            trees[file] = ast.parse(Path(file).read_bytes())
    own = [tree for file, tree in trees.items() if run.watch.is_submissions(file)]
    if point is None:
        return _check_self_tuning(own, run)

    problems, required = [], [name for tree in own for name in _required(tree)]
    required += [note["text"] for note in run.notes("absent")]
    if absent := [name for name in required if name not in point]:
        problems.append(
            f"It reads {listed(_with_nearest(name, point) for name in absent)}, which the search "
            "space lacks. Add that there, or read it with getattr and a default."
        )
    if run.failure:
        return found(*problems) if problems else not_checked("The run did not finish.")

    if run.notes("loaded")[0]["is_named_optimizer"]:
        return passed("The optimizer takes every name of the search space.")

    is_whole = bool(run.notes("whole"))
    if any(Path(file).parts[-2:] == ("_shared", "user_settings.py") for file in trees):
        # define_submission takes the point whole only to hand it on as attributes, and it has
        # none of the bundled algorithms' settings.
        trees = {f: t for f, t in trees.items() if Path(f).parts[-2:] != ("_shared", "settings.py")}
        is_whole = any(_BY_COMPUTED_NAME & _identifiers(tree) for tree in own)
    used = {*READ_BY_HARNESS, *(note["text"] for note in run.notes("read"))}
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
            "None is missing. But it uses the hyperparameters as a whole and never names "
            f"{listed(unread)}, so make sure yourself that this has an effect."
        )
    return passed("It reads every name of the search space, and needs no other.")


def _check_self_tuning(own: list[ast.Module], run: WatchedRun) -> Result:
    if run.failure is None:
        return passed("It runs without any, as self-tuning requires.")
    match = re.search(r"'NoneType' object has no attribute '(\w+)'", run.failure.text)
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
    """Yields the names that this source might read, but not those that it only defines."""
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
    """Returns the names that the submission reads without first testing that they exist."""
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
    """Returns the variables of a function that can hold nothing but the point."""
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
