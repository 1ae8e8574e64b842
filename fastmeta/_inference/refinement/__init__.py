"""Learning again from simulations near one data set."""
