"""What a trial leaves on disk, in the official layout, and its readers."""
