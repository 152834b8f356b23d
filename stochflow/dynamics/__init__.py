"""Equations of motion for particles."""

from stochflow.dynamics.base import Dynamics

__all__ = ["Dynamics"]
