"""Is the answer right? Each module holds posteriors against exact ones."""
