"""Do forecasts come true? Each is held against a learning curve that was measured in full."""
