"""Kinds of posterior, and what held-out simulations showed about one."""
