"""SGD with Nesterov momentum, warm-up and linear decay."""
