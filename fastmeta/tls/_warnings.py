"""The warnings of the learning theory and of forecasts."""

# Under this share, nets that miss the target are counted in the result without a warning.
TOLERATED_MISSES = 0.1


class SmallSampleWarning(UserWarning):
    """The answer rests on too few nets, or on too small a pilot, to be trusted."""


class UnreachedTargetWarning(UserWarning):
    """Over a tenth of the nets cannot reach the target error, so the rest are a selected few."""
