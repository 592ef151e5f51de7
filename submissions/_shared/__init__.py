"""Code that the bundled algorithms share.

They import it by its absolute name, so a copy of an algorithm's folder runs anywhere. Users keep
such copies, so the names that these modules export must stay importable.

Checkpoints record the optimizer state's classes, functions and closures by module and qualified
name, with their attributes and the variables that they close over. Renaming or adding any of these
stops older checkpoints from resuming. The tests in tests/released check both promises.
"""
