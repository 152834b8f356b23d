"""The drawing of a network with its loads."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text
from scipy.sparse import csgraph

from stochflow.io.figures import Figure
from stochflow_rbm.network.answers.plots import short
from stochflow_rbm.network.model.flows import Flows

MAX_STATIONS = 40
COLUMNS, ROWS = 6, 10
"""A longer chain of stations goes on below, and a taller column beside."""
MAX_LABELLED = 40
"""With more arrows than this, their probabilities are left out."""
WIDTH, HEIGHT = 1.9, 0.95
"""The inches for one station."""


def diagram(flows: Flows, load: np.ndarray) -> Figure:
    """Boxes coloured by load, in the order in which jobs reach them. Dashed arrows are calls."""
    used = np.flatnonzero(flows.throughput > 0)
    shown = np.sort(used[np.argsort(-load[used], kind="stable")[:MAX_STATIONS]])
    places = _places(flows, shown)
    x, y = np.array(list(places.values())).T
    figure = Figure(
        figsize=(max(WIDTH * (np.ptp(x) + 1.4), 4.5), HEIGHT * (np.ptp(y) + 1.3) + 0.5),
        dpi=200,
        layout="constrained",
    )
    ax = figure.subplots()
    ax.set(xlim=(x.min() - 0.85, x.max() + 0.55), ylim=(y.max() + 0.6, y.min() - 0.7))
    ax.set_axis_off()
    boxes = {k: _box(ax, flows, k, load[k], places[k]) for k in places}
    _arrows(ax, flows, places, boxes)
    part = f"The {len(shown)} busiest of {len(used)} stations. " * (len(shown) < len(used))
    figure.supxlabel(
        part + "Solid arrows: routing." + " Dashed arrows: calls." * bool(flows.calling.any()),
        fontsize="x-small",
    )
    return figure


def _places(flows: Flows, shown: np.ndarray) -> dict[int, tuple[float, float]]:
    """A station's column follows from its distance from the outside."""
    doors = np.flatnonzero(flows.any_class(flows.arrival_rate > 0))
    depth = csgraph.dijkstra(flows.transfers, indices=doors, min_only=True, unweighted=True)[shown]
    layers = [shown[depth == d] for d in np.unique(depth)]
    columns = [layer[n : n + ROWS] for layer in layers for n in range(0, len(layer), ROWS)]
    places, top = dict[int, tuple[float, float]](), 0.0
    for start in range(0, len(columns), COLUMNS):
        band = columns[start : start + COLUMNS]
        height = max(map(len, band))
        for n, column in enumerate(band):
            across = n if start // COLUMNS % 2 == 0 else COLUMNS - 1 - n
            places |= {
                int(k): (float(across), top + (height - len(column)) / 2 + row)
                for row, k in enumerate(column)
            }
        top += height + 0.2
    return places


def _box(ax: Axes, flows: Flows, k: int, load: float, place: tuple[float, float]) -> Text:
    servers = flows.servers[k]
    size = (
        "shifts"
        if flows.has_shifts[k]
        else f"{servers:.0f} server{'s' * int(servers != 1)}"
        if servers < np.inf
        else "delay"
    )
    text = f"{short(flows.names[k], 18)}\n{size}" + f", {load:.0%}" * bool(servers < np.inf)
    color = (
        matplotlib.colormaps["YlOrRd"](0.75 * min(load, 1.0) ** 2)
        if servers < np.inf
        else "whitesmoke"
    )
    style = {"boxstyle": "round,pad=0.4", "facecolor": color, "edgecolor": "dimgrey"}
    return ax.text(*place, text, ha="center", va="center", fontsize="small", bbox=style, zorder=3)


def _arrows(
    ax: Axes, flows: Flows, places: dict[int, tuple[float, float]], boxes: dict[int, Text]
) -> None:
    def arrow(
        start: tuple[float, float], end: int, source: Text | None, bend: float, dashed: bool
    ) -> None:
        ax.add_patch(
            FancyArrowPatch(
                start,
                places[end],
                patchA=None if source is None else source.get_bbox_patch(),
                patchB=boxes[end].get_bbox_patch(),
                arrowstyle="-|>",
                mutation_scale=9,
                connectionstyle=f"arc3,rad={bend}",
                color="dimgrey",
                linestyle="--" if dashed else "-",
                linewidth=0.8,
                zorder=4,
            )
        )

    for k in places.keys() & set(flows.station[flows.arrival_rate > 0].tolist()):
        arrow(
            (
                places[k][0] - 0.6 - 0.2 * (places[k][0] == 0),
                places[k][1] - 0.45 * (places[k][0] > 0),
            ),
            k,
            None,
            0.0,
            False,
        )
    for moves, dashed in (flows.routing, False), (flows.call_counts, True):
        rates = flows.by_station(moves).tocoo()
        edges = [
            (i, j, r / flows.throughput[i])
            for i, j, r in zip(rates.row.tolist(), rates.col.tolist(), rates.data, strict=True)
            if i in places and j in places
        ]
        for i, j, share in edges:
            (x, y), (to_x, to_y) = places[i], places[j]
            if i == j:
                ax.text(x, y - 0.36, f"↺ {share:.2g}", ha="center", fontsize="x-small")
                continue
            is_straight = 0 < abs(to_x - x) <= 1 and not rates.tocsr()[j, i]
            bend = 0.0 if is_straight else 0.25
            arrow(places[i], j, boxes[i], bend, dashed)
            if len(edges) <= MAX_LABELLED and abs(share - 1) > 1e-9:
                # The middle of the arc, which bends in inches and not in columns and rows.
                right = (x + to_x) / 2 - bend / 2 * (to_y - y) * HEIGHT / WIDTH
                down = (y + to_y) / 2 + bend / 2 * (to_x - x) * WIDTH / HEIGHT
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
                ax.text(
                    right,
                    down,
                    "×" * dashed + f"{share:.2g}",
                    ha="center",
                    va="center",
                    fontsize="x-small",
                    bbox=backing,
                    zorder=5,
                )
    # The boxes know their outlines only once they have been drawn.
    ax.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
