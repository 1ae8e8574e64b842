"""Does it scale? Time and memory as runs grow, and runs that are killed."""
