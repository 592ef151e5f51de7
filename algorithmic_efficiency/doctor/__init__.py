"""`algoeff doctor`: checks that this machine and its installed frameworks compute correctly."""
