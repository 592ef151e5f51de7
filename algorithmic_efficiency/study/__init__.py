"""Whole studies: many trials, each in processes of its own, on this machine or on Slurm."""
