"""What the two text workloads share: the loss of a token, and the reading of text files."""
