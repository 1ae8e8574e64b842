"""Nets and mixtures: their densities, their draws and their training."""
