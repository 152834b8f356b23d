import tomllib
from pathlib import Path

import pytest

from stochflow_rbm.network.study import Study


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("Front desk", 'stations."Front desk".servers'),
        ("Front desk", '"stations.Front desk.servers"'),
        ("Front desk", "'stations.\"Front desk\".servers'"),
        ("Küche", 'stations."Küche".servers'),
        ("db.primary", 'stations."db.primary".servers'),
    ],
)
def test_a_sweep_reaches_a_station_whose_name_needs_quotes(name, key):
    file = tomllib.loads(
        f'[stations."{name}"]\narrival_rate = 1\nservice = 0.5\n[sweep]\n{key} = [1, 2]'
    )
    assert [n.servers[0] for n in Study(file, Path()).networks.values()] == [1, 2]
    assert not Study(file, Path(), [f'stations."{name}".servers']).axes
