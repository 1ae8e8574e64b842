"""The bank of simulations for one data set, and filling it a round at a time."""
