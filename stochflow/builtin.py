"""The core's own components, offered through the hook that every plugin uses."""

from collections.abc import Iterator

from stochflow.registry import Component, Kind, hookimpl

KINDS = [
    Kind("inverter", "stochflow.transforms.base:Inverter", "stochflow.testing.inverters:check"),
    Kind("command", "collections.abc:Callable"),
    Kind("example", "pathlib:Path"),
]

# kind: (name, target within the package, summary)
COMPONENTS: dict[str, list[tuple[str, str, str]]] = {}


@hookimpl
def stochflow_components() -> Iterator[Component | Kind]:
    yield from KINDS
    for kind, rows in COMPONENTS.items():
        for name, target, summary in rows:
            yield Component(kind, name, f"stochflow.{target}", summary)
