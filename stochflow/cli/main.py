"""The entry point. Commands come from the registry, and only the chosen one is imported."""

import importlib.metadata
import io
import sys
import warnings

from stochflow.errors import StochflowError
from stochflow.registry import component, components


def _usage() -> str:
    commands = components("command")
    width = max(map(len, commands))
    rows = "".join(f"  {name:{width}}  {offer.summary}\n" for name, offer in commands.items())
    return (
        "Usage: stochflow COMMAND [ARGS]...\n\n"
        f"Commands:\n{rows}\n`stochflow COMMAND --help` lists the options of a command."
    )


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends with a message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a code page may lack a character of a table
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("--help", "-h", "--version"):
        print(importlib.metadata.version("stochflow") if name == "--version" else _usage())
        return

    import typer

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    try:
        app.command()(component("command", name))
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
            app(rest, prog_name=f"stochflow {name}")
    except (StochflowError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
