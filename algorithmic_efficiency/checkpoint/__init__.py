"""Saving everything that a trial needs to continue exactly, in a format that holds no code."""
