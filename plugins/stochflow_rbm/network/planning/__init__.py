"""Targets, the servers and the traffic that meet them, and sweeps."""
