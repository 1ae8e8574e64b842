"""Learned densities: of the statistics given the parameters, and of a cloud of parameters."""
