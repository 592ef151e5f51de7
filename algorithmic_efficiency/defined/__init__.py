"""Workloads that `api.define_workload` makes from a plain module, its data and a loss."""
