"""All that exists only so that submissions written for the official harness run unchanged."""
