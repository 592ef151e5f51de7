"""Muon: orthogonalised momentum for matrices, NAdamW for the rest (Jordan et al., 2024)."""
