"""The posterior of given data sets, and the sampler that draws it from a likelihood."""
