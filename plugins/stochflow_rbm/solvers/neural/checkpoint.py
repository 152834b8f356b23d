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

KIND, VERSION = "neural checkpoint", 2


class Checkpoint:
    """The file at `path`, which belongs to one model. One that `save` must not replace is refused.

    `settings` are those that it was trained with, and are empty if there is no file yet.
    """

    def __init__(self, path: PathLike, rbm: "RBM") -> None:
        data = np.vstack([rbm.mu, rbm.Sigma, rbm.R]) + 0.0  # −0 and 0 are one model
        self.path, self.model = Path(path), hashlib.sha256(data.astype("<f8").tobytes()).hexdigest()
        self.settings: dict[str, Any] = {}
        if self.path.is_dir():
            raise InputError(f"checkpoint {self.path} is a folder; give the name of a file")
        require_writable(self.path)
        if self.path.exists():
            self._data, header = read_dataset(self.path, kind=KIND, version=VERSION)
            if header["model"] != self.model:
                raise InputError(
                    f"checkpoint {self.path} belongs to another model; choose another file name"
                )
            # Version 1 knew only the published network, and mixtures of it.
            self.settings, self._step = {"chain": False} | header["settings"], header["step"]

    def resume(self, training: Training, settings: dict[str, Any]) -> None:
        """Continue from the file if there is one, which must have these `settings`."""
        for name, found in self.settings.items():
            if name != "chain" and found != settings[name]:
                raise InputError(
                    f"checkpoint {self.path} was trained with {name} = {found}, not "
                    f"{settings[name]}; use that value, or choose another file name"
                )
        if self.settings:
            training.restore(self._step, {str(name): a.values for name, a in self._data.items()})
        self.settings = settings

    def save(self, training: Training) -> None:
        arrays = training.arrays()
        data = xr.Dataset({name: (f"{name}.axis0", array) for name, array in arrays.items()})
        header = {"model": self.model, "settings": self.settings, "step": training.step}
        write_dataset(self.path, data, header, kind=KIND, version=VERSION, overwrite=True)
