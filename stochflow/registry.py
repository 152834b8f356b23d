"""Finds components by kind and name. Built-ins and plugins arrive through the same hook."""

import functools
import importlib.metadata
import pkgutil
from collections.abc import Iterable
from typing import Any, NamedTuple

import pluggy

from stochflow.errors import InputError, PluginError, unknown

hookimpl = pluggy.HookimplMarker("stochflow")


class Component(NamedTuple):
    """A named offer. `target`, as in "package.module:Class", is imported on first use."""

    kind: str
    name: str
    target: str
    summary: str = ""


class Kind(NamedTuple):
    """A kind of component, with the import paths of its base class and its contract check."""

    name: str
    base: str
    check: str | None = None


class Offer(NamedTuple):
    """A component, and the plugin that offers it."""

    plugin: str
    component: Component


class _Hooks:
    @pluggy.HookspecMarker("stochflow")
    def stochflow_components(self) -> Iterable[Component | Kind]:
        """Yield the plugin's components, and any new kinds that it declares."""
        return ()


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


class Registry:
    """The components of a set of plugins. `failures` maps each broken plugin to its error."""

    def __init__(self, entry_points: Iterable[importlib.metadata.EntryPoint]) -> None:
        self.kinds: dict[str, Kind] = {}
        self.offers: list[Offer] = []
        self.failures: dict[str, str] = {}
        self._manager = pluggy.PluginManager("stochflow")
        self._manager.add_hookspecs(_Hooks)
        for entry in {entry.value: entry for entry in entry_points}.values():
            try:
                self.add(entry.name, entry.load())
            except (Exception, SystemExit) as error:
                self.failures[entry.name] = f"{type(error).__name__}: {error}"

    def add(self, name: str, plugin: object) -> None:
        """Take all that `plugin` offers, or nothing if its hook fails."""
        others = self._manager.get_plugins()
        self._manager.register(plugin, name)
        answers = self._manager.subset_hook_caller("stochflow_components", others)()
        if not answers:
            raise PluginError("it has no function stochflow_components marked with @sf.hookimpl")
        items = [item for answer in answers for item in answer]
        for item in items:
            if not isinstance(item, Component | Kind):
                raise PluginError(f"its hook must yield sf.Component or sf.Kind, got {item!r}")
            if isinstance(item, Kind) and self.kinds.get(item.name, item) != item:
                raise PluginError(f"another plugin has declared the kind {item.name!r}")
        self.kinds.update({item.name: item for item in items if isinstance(item, Kind)})
        self.offers += [Offer(name, item) for item in items if isinstance(item, Component)]

    def named(self, kind: str) -> dict[str, Offer]:
        """The offers of one kind. A name that two plugins offer appears as `plugin:name`."""
        offers = [offer for offer in self.offers if offer.component.kind == kind]
        names = [_spelling(offer.component.name) for offer in offers]
        return {
            name if names.count(name) == 1 else f"{offer.plugin}:{name}": offer
            for name, offer in zip(names, offers, strict=True)
        }

    def find(self, kind: str, name: str) -> Offer:
        """The one offer that `name` or `plugin:name` stands for, in any letter case."""
        if kind not in self.kinds:
            raise self._unknown("kind", kind, self.kinds)
        offers = self.named(kind)
        plugin, _, short = _spelling(str(name)).rpartition(":")
        matches = {
            key: offer
            for key, offer in offers.items()
            if _spelling(offer.component.name) == short and plugin in ("", _spelling(offer.plugin))
        }
        if not matches:
            raise self._unknown(kind, name, offers)
        if len(matches) > 1:
            raise InputError(
                f"several plugins offer the {kind} {name!r}; pick {' or '.join(matches)}"
            )
        return next(iter(matches.values()))

    def load(self, kind: str, name: str) -> Any:
        """Import a component, and check it against the base class of its kind."""
        plugin, offered = self.find(kind, name)
        origin = f"the {kind} {name!r} of plugin {plugin!r}"
        try:
            target = pkgutil.resolve_name(offered.target)
        except Exception as error:
            raise PluginError(
                f"{origin} failed to load: {type(error).__name__}: {error}"
            ) from error
        base = self.base(kind)
        if not (
            isinstance(target, base) or (isinstance(target, type) and issubclass(target, base))
        ):
            raise PluginError(
                f"{origin} must derive from {base.__name__}; {offered.target} does not"
            )
        return target

    def base(self, kind: str) -> type:
        """The base class of a kind."""
        return pkgutil.resolve_name(self.kinds[kind].base)

    def _unknown(self, what: str, name: str, choices: Iterable[str]) -> InputError:
        broken = "".join(f"; plugin {p!r} failed to load: {e}" for p, e in self.failures.items())
        return InputError(f"{unknown(what, name, choices)}{broken}")


@functools.cache
def installed() -> Registry:
    """The registry of the installed plugins."""
    return Registry(importlib.metadata.entry_points(group="stochflow"))


def component(kind: str, name: str) -> Any:
    """The class that is registered under `name`, or under `plugin:name`."""
    return installed().load(kind, name)


def components(kind: str) -> dict[str, Component]:
    """The installed components of one kind, by name. None of them is imported."""
    return {name: offer.component for name, offer in installed().named(kind).items()}


def instance(kind: str, choice: Any) -> Any:
    """`choice` itself if it is a component of this kind, or a default one if it is a name."""
    if isinstance(choice, str):
        return component(kind, choice)()
    base = installed().base(kind)
    if not isinstance(choice, base):
        raise InputError(
            f"the {kind} must be an instance of {base.__name__} or a name "
            f"({', '.join(components(kind))}), got {choice!r}"
        )
    return choice
