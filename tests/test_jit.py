import importlib.util
import sys

import numba
import pytest

from stochflow import jit
from stochflow.jit import cached
from tests.support import full_disk

INNER = "from stochflow.jit import inline\n@inline\ndef scaled(x):\n    return {} * x\n"
OUTER = """from stochflow.jit import serial
from looping.inner import scaled
@serial
def loop(x):
    return scaled(x)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is elsewhere")
@pytest.mark.parametrize("writable_home", [True, False])
def test_loops_run_from_a_read_only_install_and_are_cached_at_home(
    writable_home, tmp_path, monkeypatch
):
    # A file in the place of a folder stops root too, which permissions do not.
    (tmp_path / "__pycache__").touch()
    if not writable_home:
        (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loops.py").write_text("def twice(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "loops", module)

    first, second = (cached()(module.twice) for _ in range(2))
    assert first(3) == second(3) == 6
    assert len(second.stats.cache_hits) == writable_home


@pytest.fixture
def fresh_import(tmp_path, monkeypatch):
    """Imports, as a new process would, a loop that inlines a function from another file."""
    (package := tmp_path / "looping").mkdir()
    (package / "__init__.py").touch()
    (package / "inner.py").write_text(INNER.format(2))
    (package / "outer.py").write_text(OUTER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def forget():
        jit._sources_digest.cache_clear()
        for name in ("looping", "looping.inner", "looping.outer"):
            sys.modules.pop(name, None)

    yield lambda: forget() or importlib.import_module("looping.outer").loop
    forget()


def test_an_edit_to_an_inlined_function_in_another_file_takes_effect(fresh_import, tmp_path):
    assert fresh_import()(1) == 2
    assert (again := fresh_import())(1) == 2 and again.stats.cache_hits
    (tmp_path / "looping/inner.py").write_text(INNER.format(3))
    assert fresh_import()(1) == 3


def test_a_damaged_entry_or_that_of_another_signature_is_never_run(fresh_import, tmp_path):
    loop = fresh_import()
    assert (loop(1), loop(0.25)) == (2, 0.5)
    first, second = (tmp_path / "cache").rglob("*.nbc")
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-100])
    loop = fresh_import()
    assert (loop(1), loop(0.25)) == (2, 0.5)
    assert not loop.stats.cache_hits


def test_a_full_disk_stops_no_loop(fresh_import):
    loop = fresh_import()
    with full_disk():
        found = loop(1)
    assert found == 2
