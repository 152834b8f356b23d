"""Pictures of particles: still, over a density or a target, and moving."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from stochflow.density import Density
from stochflow.errors import InputError
from stochflow.experiment.plots.curves import MAX_ROWS, caption
from stochflow.experiment.results.contents import Contents
from stochflow.io.figures import COLORS, Figure, panels
from stochflow.laws import Law, Measure, as_law
from stochflow.laws.measure import by_weight

_DOTS = 5000


def final_clouds(result: Contents, density: Law | None) -> Figure:
    """One panel for each run and population, with its first replica and two coordinates."""
    runs = [(point | own, run, mu) for point, run in result.points() for own, mu in _finals(run)]
    if not runs and "final__exit_times" in result.variables:
        raise InputError("no particle is left inside; draw a histogram of result.exit_times")
    if not 0 < len(runs) <= 4 * MAX_ROWS:
        raise InputError(f"there are {len(runs)} clouds to draw; pick some with result.sel(...)")
    inner = len(list(result.axes.values())[-1]) if len(result.axes) > 1 else 0
    inner = len(runs[0][1].provenance.get("populations", ())) or inner
    columns = inner if 1 < inner <= 5 else math.ceil(len(runs) / math.ceil(len(runs) / 3))
    figure, axes = panels(math.ceil(len(runs) / columns), columns)
    for ax, (point, run, final) in zip(axes.flat, runs, strict=False):
        mu = final[int(final.weights[:, 0].isnan().int().argmin())] if final.batch else final
        x = mu.points.numpy(force=True)
        target = run.variables.get("target__points", ((), x[:0]))[1] if density is None else x[:0]
        limits = _limits(
            np.concatenate([x[by_weight(mu.weights.cpu(), mu.size).numpy()], target]),
            mu.space.period,
        )
        _cloud(ax, x, mu.weights.numpy(force=True), limits, density)
        if len(target) and "target__density" in run.variables:
            ax.plot(
                target[:, 0],
                run.variables["target__density"][1],
                color="black",
                linewidth=1,
                label="target",
            )
        elif len(target):
            _atoms(ax, target)
        ax.set_title(caption(point).replace(", ", "\n", 1), fontsize="medium")
    for ax in axes.flat[len(runs) :]:
        ax.remove()
    figure.legend(
        *axes.flat[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2,
        markerscale=1.5,
        frameon=False,
    )
    return figure


def _finals(run: Contents) -> list[tuple[dict[str, str], Measure]]:
    """The clouds that a run has left, each with what sets it apart."""
    if not any(name.startswith("final__") for name in run.variables):
        return []
    if isinstance(run.final, dict):
        return [({"population": name}, mu) for name, mu in run.final.items()]
    return [] if run.final.weights.isnan().all() else [({}, run.final)]


def film(records: xr.DataArray, densities: Sequence[Law] | None) -> FuncAnimation:
    """One frame for each record of the first replica."""
    frames = records.values[0] if "replica" in records.dims else records.values
    if frames.ndim != 3:
        raise InputError(
            f"{records.name!r} holds no particles; record them with metrics.Particles()"
        )
    if densities is not None and len(densities) != len(frames):
        raise InputError(f"there are {len(frames)} records but {len(densities)} densities")
    figure, ((ax,),) = panels()
    figure.set_dpi(110)
    limits, weights = (
        _limits(frames.reshape(-1, frames.shape[-1]), None),
        np.full(frames.shape[1], 1 / frames.shape[1]),
    )

    def draw(k: int) -> list:
        ax.clear()
        _cloud(ax, frames[k], weights, limits, None if densities is None else densities[k])
        ax.set_title(f"t = {float(records.time[k]):g}", fontsize="medium")
        return []

    return FuncAnimation(figure, draw, len(frames), interval=80)


def _limits(x: np.ndarray, period: float | None) -> np.ndarray:
    """`[coordinate, (low, high)]`, leaving out a few far points of a large cloud."""
    if period:
        return np.array([[0, period]] * min(2, x.shape[1]))
    low, high = np.quantile(x[:, :2], [0.0002, 0.9998] if len(x) > _DOTS else [0, 1], axis=0)
    margin = np.where(high > low, 0.05 * (high - low), 0.5 + 1e-6 * abs(low))
    return np.stack([low - margin, high + margin], 1)


def _cloud(
    ax: Axes, x: np.ndarray, weights: np.ndarray, limits: np.ndarray, density: Law | None
) -> None:
    if len(limits) == 1:
        bins = int(np.clip(2 * len(x) ** 0.4, 70, 200))
        heights, edges = np.histogram(x[:, 0], bins, tuple(limits[0]), weights=weights)
        ax.stairs(
            heights / np.diff(edges),
            edges,
            fill=True,
            color=COLORS[0],
            alpha=0.6,
            label="particles",
        )
        ax.set(xlim=limits[0], xlabel="$x$", ylabel="density")
    else:
        if len(x) > _DOTS:
            shown, counts = np.unique(by_weight(torch.tensor(weights), _DOTS), return_counts=True)
            x, weights = x[shown], counts / _DOTS
        sizes = np.clip(1500 / len(x), 1.0, 14) * weights * len(x)
        ax.scatter(
            x[:, 0],
            x[:, 1],
            s=sizes,
            color=COLORS[0],
            alpha=0.7,
            linewidths=0,
            zorder=2,
            label="particles",
        )
        ax.set(xlim=limits[0], ylim=limits[1], xlabel="$x_1$", ylabel="$x_2$")
        if x.shape[1] > 2:
            ax.set_xlabel(f"$x_1$\nthe first 2 of {x.shape[1]} coordinates")
        ax.set_box_aspect(1)
    if density is not None:
        _density(ax, as_law(density, "density"), limits, x.shape[1])


def _density(ax: Axes, law: Law, limits: np.ndarray, dimension: int) -> None:
    if law.dimension != dimension or dimension > 2:
        raise InputError(
            f"a density in {law.dimension} dimensions cannot be drawn behind particles in "
            f"{dimension}"
        )
    lines = [np.linspace(low, high, 200) for low, high in limits]
    if isinstance(law, Density) and not law.space.period:
        lines = law.grid.centres  # between them it would look like a staircase
    mesh = np.meshgrid(*lines)
    heights = law.log_density(torch.from_numpy(np.stack(mesh, -1))).exp().numpy(force=True)
    if dimension == 1:
        ax.plot(*mesh, heights, color="black", linewidth=1, label="density")
    else:
        ax.contourf(*mesh, heights, levels=10, cmap="Oranges", alpha=0.8, zorder=1)


def _atoms(ax: Axes, sample: np.ndarray) -> None:
    """An atom that the sample repeats is drawn that much larger."""
    atoms, counts = np.unique(sample, axis=0, return_counts=True)
    if atoms.shape[1] > 1:
        size = np.clip(2000 / len(atoms), 3, 50) * counts / counts.mean()
        ax.scatter(
            atoms[:, 0],
            atoms[:, 1],
            s=size,
            marker="x",
            color=COLORS[1],
            linewidths=1,
            label="target",
        )
    elif len(atoms) > 50:
        ax.stairs(*np.histogram(sample[:, 0], 40, density=True), color="black", label="target")
    else:
        ax.vlines(
            atoms[:, 0],
            0,
            counts / counts.max(),
            transform=ax.get_xaxis_transform(),
            color=COLORS[1],
            linewidth=0.8,
            linestyle="--",
            label="target",
        )
