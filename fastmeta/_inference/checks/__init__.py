"""Whether a fit has converged, and whether its model can make the data."""
