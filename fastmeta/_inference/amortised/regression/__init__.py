"""Maps from statistics to a location, a scale and a distance from the simulations."""
