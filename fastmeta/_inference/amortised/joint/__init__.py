"""Nets for the joint posterior, which give an estimator its draws and its density."""
