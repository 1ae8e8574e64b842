"""Loops over a user's functions, and over the data sets that they give."""
