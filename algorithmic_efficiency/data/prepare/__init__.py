"""Turning downloads, archives and other libraries' folders into prepared data."""
