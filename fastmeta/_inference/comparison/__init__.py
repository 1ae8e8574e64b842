"""The work of `compare`: simulating rival models, and learning which one made the data."""
