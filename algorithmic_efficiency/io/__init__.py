"""Reading and writing files and terminal output, with no knowledge of the benchmark."""
