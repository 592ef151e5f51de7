"""Many trials as one experiment: planning them, keeping their records, and calibration."""
