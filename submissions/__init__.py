"""The bundled algorithms, one folder each."""
