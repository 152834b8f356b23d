"""Reads a TOML file or a shipped example, and applies `--set` to it."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stochflow.errors import InputError, unknown
from stochflow.registry import component

MAX_BYTES = 200_000_000

_SLIPS = {
    "\u00a0": "it has a no-break space, so retype that",
    "[\u2018\u2019\u201c\u201d]": "use straight quotes, not curly ones",
    r"=\s*-?\d+,\d": "write a decimal point, as in 0.5",
    r"[=\[,]\s*-?\.\d": "write a digit before the point, as in 0.5",
    r'"[^"]*\\': "write a path with / or in single quotes",
    r"=\s*(True|False)\b": "write true and false in lower case",
}


def locate(source: str) -> Path:
    """The file `source`, or else the example of that name."""
    path = Path(source)
    if path.exists() and not path.is_dir():
        return path
    if path.suffix or path.name != source:
        raise InputError(f"there is no file {source}")
    return component("example", source)


def read(source: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """The settings in a file or example, changed by each `KEY=VALUE` in turn."""
    path = locate(source)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 10**6} MB")
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source} is not UTF-8 text; save it as UTF-8, as TOML requires"
        ) from error
    except tomllib.TOMLDecodeError as error:
        hint = _slip(path.read_text(encoding="utf-8-sig"), str(error))
        raise InputError(f"{source} is not valid TOML: {error}{hint}") from error
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from error
    return override(settings, overrides)


def _slip(text: str, message: str) -> str:
    """Advice for a common slip in the line that the parser's `message` names."""
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    return next((f"; {advice}" for slip, advice in _SLIPS.items() if re.search(slip, line)), "")


def override(settings: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """`settings`, changed in place by each `KEY=VALUE` in turn."""
    for change in overrides:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in --set dt=0.01; got {change!r}")
        assign(settings, key, _value(text))
    return settings


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()  # shells strip the quotes from a string


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A number indexes a list, and a part with dots goes in quotes."""
    try:
        nested = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{key!r} is not a dotted key such as dynamics.sigma") from error
    place: Any = settings
    part: Any
    while True:
        ((part, nested),) = nested.items()
        if isinstance(place, list) and part.isdigit() and int(part) < len(place):
            part = int(part)
        elif not isinstance(place, dict):
            raise InputError(f"cannot set {key}: {place!r} has no entry {part!r}")
        elif part not in place:
            part = next((name for name in place if spelling(name) == spelling(part)), part)
        if nested == 0:
            place[part] = value
            return
        place = place.setdefault(part, {}) if isinstance(place, dict) else place[part]


def spelling(key: str) -> str:
    """A key without the differences that do not matter: letter case, `-` or space for `_`."""
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def pop_key(table: dict[str, Any], name: str, default: Any = None) -> Any:
    """Take the key `name` out of `table`, however it is spelt."""
    return table.pop(next((key for key in table if spelling(key) == name), ""), default)


def known_keys(table: Any, names: Iterable[str], where: str) -> dict[str, Any]:
    """`table` with its keys spelt as in `names`. Any other key is refused."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table, got {table!r}")
    spelt = {spelling(name): name for name in names}
    clean: dict[str, Any] = {}
    for key, value in table.items():
        if spelling(key) not in spelt:
            raise InputError(f"{where}: {unknown('key', key, spelt.values())}")
        if spelt[spelling(key)] in clean:
            raise InputError(f"{where}: the key {key!r} is given twice; keep one")
        clean[spelt[spelling(key)]] = value
    return clean
