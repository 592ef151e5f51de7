"""A sweep's results: the best points with their intervals, the tables, and the report."""
