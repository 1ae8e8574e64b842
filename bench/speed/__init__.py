"""Speed beside the best peers, as ratios in one run."""
