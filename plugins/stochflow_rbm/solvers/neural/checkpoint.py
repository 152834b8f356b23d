"""A file from which training resumes."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stochflow.errors import InputError
from stochflow.io.files import PathLike, read_dataset, require_writable, write_dataset
from stochflow_rbm.solvers.neural.training import Training

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

KIND, VERSION = "neural checkpoint", 1


class Checkpoint:
    """The file at `path`, which belongs to one model and one choice of `settings`."""

    def __init__(self, path: PathLike, rbm: "RBM", settings: dict[str, Any]) -> None:
        data = np.vstack([rbm.mu, rbm.Sigma, rbm.R]) + 0.0  # −0 and 0 are one model
        self.path, self.settings = Path(path), settings
        self.model = hashlib.sha256(data.astype("<f8").tobytes()).hexdigest()

    def resume(self, training: Training) -> None:
        """Continue from the file if there is one. Refuse any file that `save` must not replace."""
        if self.path.is_dir():
            raise InputError(f"checkpoint {self.path} is a folder; give the name of a file")
        require_writable(self.path)
        if not self.path.exists():
            return
        data, header = read_dataset(self.path, kind=KIND, version=VERSION)
        if header["model"] != self.model:
            raise InputError(
                f"checkpoint {self.path} belongs to another model; choose another file name"
            )
        for name, value in self.settings.items():
            if (found := header["settings"][name]) != value:
                raise InputError(
                    f"checkpoint {self.path} was trained with {name} = {found}, not {value}; "
                    "use that value, or choose another file name"
                )
        training.restore(header["step"], {str(name): data[name].values for name in data})

    def save(self, training: Training) -> None:
        data = xr.Dataset({name: ("parameter", array) for name, array in training.arrays().items()})
        header = {"model": self.model, "settings": self.settings, "step": training.step}
        write_dataset(self.path, data, header, kind=KIND, version=VERSION, overwrite=True)
