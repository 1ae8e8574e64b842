"""Summaries that need no simulations: the built-in families, raw values and a user's own."""
