"""From data sets to rows of numbers."""
