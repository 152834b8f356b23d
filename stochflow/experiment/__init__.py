"""Experiments, their results, and studies made of many of them."""
