"""What a process needs to be one rank of several, and to stop cleanly on a signal."""
