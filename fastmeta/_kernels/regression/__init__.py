"""Least squares from moments, and the layers of local regressions."""
