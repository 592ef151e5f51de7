"""Runs one submission on one workload. The same as `algoeff run`; see --help."""

import sys

from algorithmic_efficiency.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
