"""Estimating a run's memory, by taking its steps on a simulated device that computes nothing."""
