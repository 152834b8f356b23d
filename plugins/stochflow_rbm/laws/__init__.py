"""The stationary laws that solvers return."""
