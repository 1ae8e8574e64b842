"""Conditional densities: Gaussian bases, the nets that correct them, and their training."""
