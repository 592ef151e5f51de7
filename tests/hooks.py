"""Hooks for the `before` code of a run: delays, kills and measurements at chosen moments."""

import contextlib
import itertools

from algorithmic_efficiency.training import hooks

_until_exit = contextlib.ExitStack()


def around(section, wrapper):
    """Calls `wrapper(call)` in place of each call of the section. `call()` makes that call."""

    def hook(name, function):
        def wrapped(*arguments, **keywords):
            return wrapper(lambda: function(*arguments, **keywords))

        return wrapped if name == section else function

    _until_exit.enter_context(hooks.installed(hook))


def before(section, action, call=None):
    """Calls `action` before each call of the section, or only before the nth."""
    numbers = itertools.count(1)

    def wrapper(original):
        if call in (next(numbers), None):
            action()
        return original()

    around(section, wrapper)


def after(section, action):
    def wrapper(original):
        result = original()
        action()
        return result

    around(section, wrapper)
