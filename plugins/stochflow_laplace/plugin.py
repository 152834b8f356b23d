"""The plugin's offers. This module loads on every command, so it imports nothing heavy."""

from collections.abc import Iterator

from stochflow.registry import Component, hookimpl

INVERTERS = [
    ("auto", "euler:Euler", "Euler's method"),
    ("euler", "euler:Euler", "Fourier series on a vertical line, with Euler summation"),
]


@hookimpl
def stochflow_components() -> Iterator[Component]:
    for name, target, summary in INVERTERS:
        yield Component("inverter", name, f"stochflow_laplace.{target}", summary)
