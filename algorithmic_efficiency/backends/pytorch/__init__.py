"""The only core code that imports torch."""
