"""Long statistical checks and speed ratios. See docs/performance.md."""
