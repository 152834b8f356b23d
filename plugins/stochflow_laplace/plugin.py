"""The plugin's offers. This module loads on every command, so it imports nothing heavy."""

from collections.abc import Iterator

from stochflow.registry import Component, hookimpl

INVERTERS = [
    ("auto", "auto:Auto", "Fourier series, refined until its error is known"),
    ("euler", "euler:Euler", "Abate–Whitt: Fourier series with Euler summation"),
    ("dehoog", "dehoog:DeHoog", "Fourier series as a continued fraction"),
    ("talbot", "talbot:Talbot", "Contour round the negative axis; needs F left of the abscissa"),
    ("cme", "cme:CME", "Concentrated matrix exponentials; does not ring at jumps"),
    ("stehfest", "stehfest:Stehfest", "Gaver–Stehfest; needs F only for real s"),
]


@hookimpl
def stochflow_components() -> Iterator[Component]:
    for name, target, summary in INVERTERS:
        yield Component("inverter", name, f"stochflow_laplace.{target}", summary)
