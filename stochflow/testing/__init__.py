"""Contract checks for components."""
