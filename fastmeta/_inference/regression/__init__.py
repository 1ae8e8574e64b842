"""Maps from statistics to a location, a scale and a misfit distance."""
