"""Runs users' torch code once, and notes what it computes."""
