"""`python -m algorithmic_efficiency`, the same as `algoeff`."""

import sys

from algorithmic_efficiency.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
