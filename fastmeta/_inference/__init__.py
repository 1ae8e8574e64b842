"""From a model to an estimate."""
