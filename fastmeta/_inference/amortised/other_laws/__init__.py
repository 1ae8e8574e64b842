"""Making simulations that were not drawn from the prior serve as if they were."""
