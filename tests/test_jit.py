import importlib.util
import sys

import numba
import pytest

from stochflow.jit import cached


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
