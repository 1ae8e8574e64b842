"""Least squares from moments, ridge regression, and Zelinka's Algorithm 2."""
