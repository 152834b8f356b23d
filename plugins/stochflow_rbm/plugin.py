"""The plugin's offers. This module loads on every command, so it imports nothing heavy."""

from collections.abc import Iterator

from stochflow.registry import Component, Kind, hookimpl


@hookimpl
def stochflow_components() -> Iterator[Component | Kind]:
    yield from ()
