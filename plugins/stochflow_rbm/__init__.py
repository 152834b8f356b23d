"""Stationary laws of reflected Brownian motion, and queueing networks."""
