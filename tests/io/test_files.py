import h5py
import numpy as np
import pytest
import xarray as xr

from stochflow.errors import InputError, NameTaken, WriteError
from stochflow.io.files import atomic, read_dataset, write_dataset
from tests.support import full_disk

DATA = xr.Dataset(
    {"x": (("kernel", "k"), np.ones((2, 5000)), {"unit": "m"})},
    {"kernel": ["cold", "hôt"]},
    {"order": 3},
)
KIND = {"kind": "test", "version": 1}


def test_of_two_writers_the_slower_replaces_nothing(tmp_path):
    with pytest.raises(NameTaken), atomic(path := tmp_path / "a", overwrite=False) as slow:
        slow.write_text("slow")
        with atomic(path, overwrite=False) as quick:
            quick.write_text("quick")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["quick"]


def test_a_full_disk_leaves_the_old_file(tmp_path):
    write_dataset(path := tmp_path / "数据.nc", DATA, {"n": 1}, **KIND)
    with pytest.raises(WriteError, match="free some space"), full_disk(10_000):
        write_dataset(path, DATA, {"n": 2}, **KIND, overwrite=True)
    data, header = read_dataset(path, **KIND)
    assert data.equals(DATA) and header == {"n": 1}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "edit",
    [
        lambda file: file["kernel"].__setitem__(0, "bold"),
        lambda file: file.move("k", "j"),
        lambda file: file.attrs.modify("order", 4),
        lambda file: file.attrs.modify("format_version", 0),
        lambda file: file["x"].attrs.modify("unit", "s"),
    ],
    ids=["label", "axis", "attribute", "version", "unit"],
)
def test_a_changed_label_is_noticed(edit, tmp_path):
    write_dataset(path := tmp_path / "a.nc", DATA, {}, **KIND)
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(InputError, match="damaged"):
        read_dataset(path, **KIND)


def test_a_header_that_is_no_longer_text_is_noticed(tmp_path):
    write_dataset(path := tmp_path / "a.nc", DATA, {"status": "finished"}, **KIND)
    path.write_bytes(path.read_bytes().replace(b"finished", b"fin\xe9shed"))
    with pytest.raises(InputError, match="damaged"):
        read_dataset(path, **KIND)
