"""`stochflow examples` and `stochflow plugins`."""

from typing import Annotated

import typer

from stochflow.errors import StochflowError
from stochflow.io.output import note
from stochflow.io.tables import table
from stochflow.registry import component, components, installed


def examples(
    name: Annotated[str | None, typer.Argument(help="The example to print.")] = None,
) -> None:
    """List the examples, or print one to copy."""
    if name is None:
        print(
            table(
                ["example", "summary"],
                [(key, c.summary) for key, c in components("example").items()],
            )
        )
    else:
        # As bytes, since a TOML file must be UTF-8 whatever the code page.
        typer.echo(component("example", name).read_bytes(), nl=False)


def plugins() -> None:
    """List the installed components. Each is loaded, and any that fails is reported."""
    registry, rows = installed(), []
    problems = [
        f"plugin {name!r} failed to load: {error}" for name, error in registry.failures.items()
    ]
    for kind in dict.fromkeys(offer.component.kind for offer in registry.offers):
        for name, (plugin, offered) in registry.named(kind).items():
            try:
                registry.load(kind, name)
            except StochflowError as error:
                problems.append(str(error))
                rows.append((kind, name, plugin, f"BROKEN: {error}"))
            else:
                rows.append((kind, name, plugin, offered.summary))
            if ":" in name:
                problems.append(
                    f"several plugins offer the {kind} {offered.name!r}; pick this one as {name!r}"
                )
    rows += [
        ("plugin", name, name, f"BROKEN: {error}") for name, error in registry.failures.items()
    ]
    print(table(["kind", "name", "plugin", "summary"], rows))
    for problem in problems:
        note(f"warning: {problem}")
