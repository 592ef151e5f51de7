"""Saves and restores all that a trial needs to resume exactly, in a format that holds no code."""
