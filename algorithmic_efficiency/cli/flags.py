"""Makes absl flags and `--help` from a config's fields, and parses a command line with them."""

import inspect
import itertools
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from algorithmic_efficiency.config.fields import Config, Option
from algorithmic_efficiency.errors import InputError

_HELP_WIDTH = 96
_QUOTED = re.compile(r"""^(--?\w+=)(["'])((?:(?!\2).)*)\2$""")
_PLACEHOLDERS = {str: "TEXT", int: "N", float: "X", tuple: "A,B"}


def parse(config_class: type[Config], arguments: Sequence[str]) -> dict[str, Any]:
    """Returns the flags that were given, as keywords for `Config.from_keywords`."""
    from absl import flags

    # absl only parses. The config splits lists and validates, so the Python API does the same.
    definers: dict[type, Any] = {
        str: flags.DEFINE_string,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        bool: flags.DEFINE_boolean,
        tuple: flags.DEFINE_string,
    }
    values = flags.FlagValues()
    for option in config_class.options().values():
        define = flags.DEFINE_multi_string if option.repeats else definers[option.kind]
        define(option.name, None, option.help, flag_values=values)
    see_help = f"See `algoeff {config_class.command} --help`."
    try:
        words = values.read_flags_from_files(list(arguments))
        # Windows editors start a flagfile with a byte-order mark, even before a comment.
        words = [word.lstrip("\ufeff") for word in words if not re.fullmatch("\ufeff(#.*)?", word)]
        # A flagfile is no shell script, but people quote their values in it all the same.
        words = [word if word in arguments else _QUOTED.sub(r"\1\3", word) for word in words]
        leftover = values([config_class.command, *words])[1:]
    except UnicodeDecodeError:
        raise InputError("The --flagfile is not UTF-8 text. Save it as UTF-8.") from None
    except flags.Error as error:
        raise InputError(f"{str(error).strip().rstrip('.')}\n{see_help}") from None
    if leftover:
        raise InputError(f"Unexpected argument {leftover[0]!r}: write --name=value. {see_help}")
    return {name: values[name].value for name in config_class.options() if values[name].present}


def help_text(config_class: type[Config]) -> str:
    """Returns a command's description and its flags, under their headings."""
    options = list(config_class.options().values())
    sections = ["Required", "Options", *(option.section for option in options)]
    options.sort(key=lambda option: sections.index(option.section))
    parts = [f"Usage: algoeff {config_class.command} [flags]", inspect.getdoc(config_class) or ""]
    for section, members in itertools.groupby(options, lambda option: option.section):
        parts.append("\n".join([f"{section}:", *map(_describe, members)]))
    if options:
        parts.append("--flagfile=FILE reads flags from a file, one on each line.")
    return "\n\n".join(parts)


def _describe(option: Option) -> str:
    default = option.default
    if option.kind is bool:
        usage, shown = f"--[no]{option.name}", {True: "on", False: "off"}.get(default)
    else:
        value = "|".join(option.choices) if option.kind is str else ""
        value = "NAME=..." if option.repeats else value
        usage = f"--{option.name}={value or _PLACEHOLDERS[option.kind]}"
        shown = ",".join(default) if isinstance(default, tuple) else default
    has_default = not option.is_required and shown not in (None, "")
    text = f"{option.help} Default: {shown}." if has_default else option.help
    indent = " " * 6
    wrapped = textwrap.fill(
        text, _HELP_WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return f"  {usage}\n{wrapped}"
