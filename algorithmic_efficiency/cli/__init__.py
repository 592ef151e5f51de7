"""The command line. Only this package defines or reads flags."""
