"""The shipped experiment files."""

from pathlib import Path

_HERE = Path(__file__).parent

ORNSTEIN_UHLENBECK = _HERE / "ornstein-uhlenbeck.toml"
MMD_ANNEALING = _HERE / "mmd-annealing.toml"
MMD_POINT_START = _HERE / "mmd-point-start.toml"
TORUS_ANNEALING = _HERE / "torus-annealing.toml"
