"""From simulations to a calibrated posterior."""
