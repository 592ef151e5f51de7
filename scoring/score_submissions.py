"""The official scorer's entry point: the same as `algoeff score`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if not __package__:
        # A script has its own folder on the path, but the package is one level up.
        sys.path[0] = str(Path(__file__).resolve().parent.parent)

    from algorithmic_efficiency.cli.main import main

    sys.exit(main(["score", *sys.argv[1:]]))
