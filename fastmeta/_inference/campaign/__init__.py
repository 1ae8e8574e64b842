"""The rounds of `fit` and `refine`: what to simulate next, and what is learned from it."""
