"""One package for each framework. A run imports only the one that it uses."""
