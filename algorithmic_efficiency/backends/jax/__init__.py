"""The only core code that imports jax, flax or optax."""
