"""Arguments that every command on a file shares."""

from pathlib import Path
from typing import Annotated

import typer

Source = Annotated[
    str, typer.Argument(metavar="FILE|EXAMPLE", help="A TOML file, or an example's name.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write. Default: a new folder in results/."),
]
