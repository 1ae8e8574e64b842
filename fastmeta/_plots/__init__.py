"""Drawing, from plain arrays."""
