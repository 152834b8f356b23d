import pickle
import tracemalloc
import unicodedata

import h5py
import numpy as np
import xarray as xr

import stochflow as sf
from tests.support import experiment, identical

MEAN = {"m": sf.metrics.Mean()}


def build(dt):
    return experiment(sf.dynamics.SDE(0.0, 1.0), dt=dt, steps=40, replicas=8, metrics=MEAN)


def test_a_sweep_over_dt_takes_room_linear_in_its_records(tmp_path):
    sizes = []
    for count in (8, 64):
        study = sf.sweep(build, dt=np.geomspace(1e-3, 0.1, count))
        tracemalloc.start()
        study.save(path := tmp_path / f"{count}.nc")
        loaded = pickle.loads(pickle.dumps(sf.load(path)))
        repr(loaded)
        sizes.append((path.stat().st_size, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    assert (np.divide(*sizes[::-1]) < 12).all()
    assert xr.load_dataset(path).attrs["format_version"] == 2
    assert loaded["m"].equals(study["m"]) and loaded["m"].dims[0] == "dt"
    identical(loaded.sel(dt=0.1), build(0.1).run())


def test_names_that_the_netcdf_library_rejects_are_stored_under_others(tmp_path):
    names = ["$W_2$", "-x", "e\u0301", "é", "n" * 300]
    metrics = dict.fromkeys(names, sf.metrics.Particles(2))
    study = sf.sweep(lambda **_: experiment(metrics=metrics), **{"(k)": [1, 2]})
    study.save(tmp_path / "run.nc")
    assert sf.load(tmp_path / "run.nc").dataset.equals(study.dataset)
    with h5py.File(tmp_path / "run.nc") as file:
        for name in file:
            assert name[0].isalnum() or name[0] == "_"
            assert len(name.encode()) < 256 and unicodedata.is_normalized("NFC", name)
