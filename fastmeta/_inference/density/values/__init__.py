"""The likelihood value by value: each value's density given θ and the values before it."""
