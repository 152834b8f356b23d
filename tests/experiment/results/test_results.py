import json

import pytest
import torch
import xarray as xr

import stochflow as sf
from tests.support import experiment, harmonic, identical, kuramoto

METRICS = {
    "mean $x^$": sf.metrics.Mean(),
    "_τ é": sf.metrics.Objective(),
    "x": sf.metrics.Particles(7),
}


@pytest.fixture
def result():
    return experiment(
        kuramoto(1),
        sf.Measure([1, 2, 3], [1, 2, 3]),
        replicas=2,
        metrics=METRICS,
        record_every=10,
        seed=2**63,
    ).run()


def test_a_saved_result_comes_back_whole(result, tmp_path):
    result.save(tmp_path / "run.nc")
    loaded = sf.load(tmp_path / "run.nc")
    identical(loaded, result)
    assert torch.equal(loaded.final.weights, result.final.weights)
    assert (loaded.final.space, loaded.seed, loaded.provenance) == (
        sf.Torus(),
        2**63,
        result.provenance,
    )


def test_plain_xarray_opens_a_result_with_its_provenance(result, tmp_path):
    result.save(tmp_path / "run.nc")
    data = xr.load_dataset(tmp_path / "run.nc")
    provenance = json.loads(data.attrs["provenance"])
    assert data["_τ é"].equals(result["_τ é"])
    assert data.attrs["format_version"] == 1
    assert provenance["parameters"]["dynamics"]["functional"]["kernel"]["coefficients"] == [0, -1]
    assert torch.__version__.startswith(provenance["versions"]["torch"])


def test_saving_over_a_file_loses_neither_result(result, tmp_path):
    experiment().run().save(tmp_path / "run.nc")
    with pytest.raises(sf.InputError, match="run-2.nc.*overwrite=True"):
        result.save(tmp_path / "run.nc")
    assert (sf.load(tmp_path / "run.nc").seed, sf.load(tmp_path / "run-2.nc").seed) == (0, 2**63)


def test_other_files_are_refused_by_name(result, tmp_path):
    (tmp_path / "text.nc").write_text("hello")
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    result.dataset.assign_attrs(format="stochflow result", format_version=99).to_netcdf(
        tmp_path / "new.nc", engine="h5netcdf"
    )
    for name, cause in {
        "text": "damaged",
        "other": "not a stochflow result",
        "new": "upgrade",
        "none": "no file",
    }.items():
        with pytest.raises(sf.InputError, match=cause):
            sf.load(tmp_path / f"{name}.nc")


def test_names_stay_text_in_figures_and_tables(result):
    figure = result.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(figure.axes) == 2 and figure.axes[0].collections  # a band over the replicas
    assert "mean $x^$" in repr(result)
    assert "&lt;b&gt;" in experiment(metrics={"<b>": sf.metrics.Mean()}).run()._repr_html_()


def test_an_unknown_metric_suggests_the_right_one(result):
    with pytest.raises(KeyError, match="did you mean 'x'"):
        result["X"]


@pytest.mark.parametrize("d", [1, 2])
def test_particles_are_drawn_and_filmed_over_their_density(d, tmp_path):
    from PIL import Image

    result = experiment(dimension=d, record_every=10, metrics={"x": sf.metrics.Particles()}).run()
    densities = sf.density.evolve(
        harmonic(), sf.density.Grid([(-6, 6)] * d, 40), sf.laws.Normal(), result["x"].time
    )
    assert len(result.plot_final(densities[-1]).axes[0].get_children()) > len(
        result.plot_final().axes[0].get_children()
    )
    result.animate("x", densities).save(tmp_path / "film.gif", writer="pillow")
    assert Image.open(tmp_path / "film.gif").n_frames == 3
    assert densities[-1].plot().axes
