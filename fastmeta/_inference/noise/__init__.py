"""Fits in which a simulator's output is emulated, and the model's noise is added to that."""
