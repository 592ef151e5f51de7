"""`algoeff plan`: what a study would need of a machine."""
