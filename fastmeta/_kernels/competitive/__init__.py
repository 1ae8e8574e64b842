"""Competitive nets: their training, their search, and the theory of their errors."""
