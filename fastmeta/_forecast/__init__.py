"""Forecasting a learner's error from a pilot sample."""
