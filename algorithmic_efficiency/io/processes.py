"""Starting another Python process."""

import sys
from collections.abc import Callable
from pathlib import Path


def python_command(main: Callable[..., None], *arguments: object) -> list[str]:
    """Returns a command that calls `main` in this very copy of the package, installed or not."""
    # The package's folder leaves the path again, because a checkout has other importable folders.
    code = (
        "import sys; sys.path.insert(0, sys.argv[1]); import algorithmic_efficiency; "
        f"del sys.path[0]; from {main.__module__} import {main.__name__} as main; main{arguments!r}"
    )
    # With -P, no file in the working folder can take the place of a library.
    return [sys.executable, "-P", "-c", code, str(Path(__file__).resolve().parents[2])]
