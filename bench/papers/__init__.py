"""Does it repeat the papers? Their tables and figures, and their learners beside others."""
