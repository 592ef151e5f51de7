"""Values as people type them in --hparams and --grid: numbers, words, and lists of those."""

import ast
import json
import keyword
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from algorithmic_efficiency.errors import InputError

MAX_CHARACTERS = 100_000

_WORDS = {"true": True, "false": False, "null": None, "none": None}
# Python would take each of these words for true.
_AMBIGUOUS = ("yes", "no", "on", "off")
_NOT_WORDS = (*_WORDS, *_AMBIGUOUS, "nan", "inf", "infinity")
_PIECE = re.compile(r"""\"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|.""", re.DOTALL)
# With a colon, it may be MODULE:NAME.
_BARE_WORD = re.compile(r"[^\W\d][\w.+/:-]*")


def split(text: str, flag: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes, and drops empty parts."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{flag} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip()]


def parse(text: str, where: str) -> Any:
    """Returns the JSON value that Python's or JSON's notation stands for. A word needs no quotes.

    Args:
        text: Such as `3e-4`, `true`, `None`, `cosine` or `(0.9,0.95)`.
        where: The flag and the name that the value belongs to, for the message.
    """
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text.lower() in _AMBIGUOUS:
        raise InputError(
            f'{where} has the value {text}. Write true or false, or "{text}" for a word.'
        )
    if _BARE_WORD.fullmatch(text) and text.lower() not in _NOT_WORDS:
        return text
    for read in (json.loads, ast.literal_eval):
        try:
            return json.loads(json.dumps(read(text), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    raise InputError(
        f"{where} has the value {text!r:.100}. Write a finite number, true, false, null, a word, "
        "or a list such as [0.9,0.95]."
    )


def written(value: Any, where: str) -> str:
    """Returns the text that `parse` reads as this Python value."""
    try:
        # `tolist` turns NumPy's numbers and arrays into Python's.
        text = json.dumps(value, separators=(",", ":"), default=lambda other: other.tolist())
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{where} has the value {value!r:.100}. Use only numbers, strings, lists and dicts."
        ) from None
    is_word = isinstance(value, str) and _BARE_WORD.fullmatch(value)
    return value if is_word and value.lower() not in _NOT_WORDS else text


def check_name(name: str, flag: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise InputError(
            f"{flag} has the name {name!r:.100}. Use letters, digits and underscores, start with "
            "a letter, and avoid Python's keywords."
        )


def assignments(texts: Iterable[str], flag: str) -> dict[str, Any]:
    """Returns the values in texts such as `learning_rate=0.003,betas=[0.9,0.95]`, by name."""
    found: dict[str, Any] = {}
    for part in (part for text in texts for part in split(text, flag)):
        name, equals, text = (piece.strip() for piece in part.partition("="))
        if not (equals and text):
            raise InputError(
                f"{flag} has {part!r:.100}. Write NAME=VALUE with commas between them, as in "
                "learning_rate=0.003,betas=[0.9,0.95]."
            )
        check_name(name, flag)
        if name in found:
            raise InputError(f"{flag} sets {name} twice. Keep one.")
        found[name] = parse(text, f"{name} in {flag}")
    return found


def as_assignments(values: Mapping[str, Any], flag: str) -> tuple[str, ...]:
    """Reverses `assignments`."""
    return tuple(f"{name}={written(value, f'{name} in {flag}')}" for name, value in values.items())


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def key_of(value: Any) -> str:
    """Returns a text that equal values share. 1 equals 1.0, but not true."""
    return repr(int(value) if type(value) is float and value.is_integer() else value)


def same(first: Any, second: Any) -> bool:
    return key_of(first) == key_of(second)


def varying(coordinates: Iterable[Mapping[str, Any]]) -> list[str]:
    """Returns the names that have more than one value."""
    seen: dict[str, set[str]] = {}
    for each in coordinates:
        for name, value in each.items():
            seen.setdefault(name, set()).add(key_of(value))
    return [name for name, keys in seen.items() if len(keys) > 1]
