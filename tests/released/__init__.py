"""What users stored and wrote with a release, continued by today's code."""
