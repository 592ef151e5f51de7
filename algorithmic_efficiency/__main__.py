"""`python -m algorithmic_efficiency`, the same as `algoeff`."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # Python puts the working folder first, where a file in it could shadow any library.
        sys.path.append(sys.path.pop(0))

    from algorithmic_efficiency.cli.main import main

    sys.exit(main())
