"""Turns a folder of logs into a leaderboard. `pipeline.run` is the way in. It loads no framework.

A *pool* is the set of submissions that are scored against each other. A trial *misses* if it does
not reach the target within the budget.
"""
