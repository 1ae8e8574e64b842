"""Hierarchies: one likelihood for one group, which all the groups share."""
