import pytest

import stochflow as sf
from stochflow.settings import read


@pytest.mark.parametrize("ending", ["", "\r\nsteps = 1\r\n"])
@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("dt = 0,5", "decimal point"),
        ("dt = .5", "digit before"),
        ("dt\u00a0= 1", "no-break space"),
        ("name = \u201cweb\u201d", "straight quotes"),
        (r'trace = "C:\Users\log.csv"', "single quotes"),
        ("compiled = False", "lower case"),
    ],
)
def test_a_slip_in_toml_is_named(tmp_path, line, advice, ending):
    (path := tmp_path / "a.toml").write_bytes(f"seed = 0\n{line}{ending}".encode())
    with pytest.raises(sf.InputError, match=advice):
        read(str(path))
