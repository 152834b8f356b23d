import importlib.metadata
import sys

import pytest

import stochflow as sf
from stochflow.registry import Registry

HOOK = "import stochflow as sf\n@sf.hookimpl\ndef stochflow_components():\n"


def offer(name, target):
    return HOOK + f"    yield sf.Component('kernel', {name!r}, {target!r})\n"


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def build(**sources):
        entries = list(importlib.metadata.entry_points(group="stochflow"))
        for name, source in sources.items():
            (tmp_path / f"plugin_{name}.py").write_text(source)
            sys.modules.pop(f"plugin_{name}", None)
            entries.append(importlib.metadata.EntryPoint(name, f"plugin_{name}", "stochflow"))
        importlib.invalidate_caches()
        return Registry(entries)

    return build


def test_every_built_in_loads_as_its_kind():
    assert sf.component("kernel", "gaussian") is sf.kernels.Gaussian
    for kind in ("dynamics", "functional", "kernel", "schedule", "integrator", "metric", "law"):
        assert all(isinstance(sf.component(kind, name), type) for name in sf.components(kind))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise RuntimeError('boom')", "boom"),
        ("raise SystemExit(1)", "SystemExit"),
        (HOOK + "    yield 1 / 0", "ZeroDivisionError"),
        (HOOK + "    yield 'cauchy'", "sf.Component"),
        ("", "hookimpl"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_rest_work(registry, source, cause):
    found = registry(broken=source, good=offer("mine", "stochflow.kernels:Linear"))
    assert cause in found.failures["broken"]
    assert found.load("kernel", "mine") is sf.kernels.Linear
    with pytest.raises(sf.InputError, match="plugin 'broken' failed"):
        found.load("kernel", "cauchy")


def test_neither_of_two_offers_wins_silently(registry):
    found = registry(other=offer("gaussian", "stochflow.kernels:Linear"))
    with pytest.raises(sf.InputError, match="stochflow:gaussian or other:gaussian"):
        found.load("kernel", "gaussian")
    assert found.load("kernel", "other:gaussian") is sf.kernels.Linear
    assert found.load("kernel", "stochflow:gaussian") is sf.kernels.Gaussian


@pytest.mark.parametrize(
    ("target", "cause"),
    [("stochflow.metrics:Mean", "must derive from Kernel"), ("nowhere:Thing", "No module named")],
)
def test_a_bad_target_is_reported_on_first_use(registry, target, cause):
    with pytest.raises(sf.PluginError, match=cause):
        registry(bad=offer("mine", target)).load("kernel", "mine")


def test_a_plugin_found_twice_loads_once(tmp_path, monkeypatch):
    info = tmp_path / "real" / "twice-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: twice\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[stochflow]\ntwice = plugin_twice\n")
    (info.parent / "plugin_twice.py").write_text(offer("once", "stochflow.kernels:Linear"))
    (tmp_path / "link").symlink_to(info.parent)
    for folder in ("real", "link"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    found = Registry([*importlib.metadata.entry_points(group="stochflow")] * 2)
    assert not found.failures
    assert found.load("kernel", "once") is sf.kernels.Linear
