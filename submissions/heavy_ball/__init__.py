"""SGD with heavy-ball momentum, warm-up and linear decay."""
