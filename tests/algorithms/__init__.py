"""The bundled algorithms, driven through their submission functions."""
