"""One package for each framework. A process imports only one of them."""
