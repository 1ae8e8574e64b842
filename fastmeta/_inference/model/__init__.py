"""The description of a problem: `Model`, its prior, and the prior's support."""
