"""Priors: their factors, support, scale, and the regions that they are cut to."""
