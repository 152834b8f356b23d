"""Experiments, their results, and studies made of many of them."""

from stochflow.experiment import stopping

__all__ = ["stopping"]
