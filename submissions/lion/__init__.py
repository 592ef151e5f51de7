"""Lion, which steps by the sign of its momentum (Chen et al., 2023)."""
