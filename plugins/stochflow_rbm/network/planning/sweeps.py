"""The latency and the throughput of several variants of a network."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate
from stochflow_rbm.checks import levels
from stochflow_rbm.network.answers import records, text
from stochflow_rbm.network.answers.solution import NetworkSolution
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.description import Description, Overloaded
from stochflow_rbm.network.planning.search import judge
from stochflow_rbm.network.planning.target import Target
from stochflow_rbm.network.solvers.stability import Unstable

if TYPE_CHECKING:
    from stochflow.io.figures import Figure

MAX_POINTS = 1_000


@attrs.frozen
class Sweep:
    """One dict for each of the `points`, as in the JSON file. `print` gives their table."""

    points: list[dict[str, Any]]
    assumptions: list[str]
    target: Target | None = None
    unit: str = ""

    def __str__(self) -> str:
        return text.sweep_table(self.points, self.unit)

    def plot(self) -> "Figure":
        """Latency against throughput. Over several keys, the one with the most values makes the
        lines, and only the last quantile is drawn.
        """
        from stochflow_rbm.network.answers.plots import load_curve

        solved, keys = [p for p in self.points if "mean" in p], list(self.points[0]["settings"])
        along = max(keys, key=lambda key: len({str(p["settings"][key]) for p in self.points}))
        groups: dict[str, list[dict[str, Any]]] = {}
        for point in solved:
            others = (
                f"{'.'.join(key.split('.')[-2:])} {point['settings'][key]}, "
                for key in keys
                if key != along
            )
            groups.setdefault("".join(others), []).append(point)
        lines, marks = {}, list[tuple[str, float, float]]()
        for prefix, points in groups.items():
            curves = {"mean": [p["mean"] for p in points]}
            curves |= {
                text.level_name(row["q"]): [p["quantiles"][n] for p in points]
                for n, row in enumerate(points[0]["quantiles"])
            }
            x = _stacked([p["throughput"] for p in points])
            for name in list(curves)[-1 if len(groups) > 1 else 0 :]:
                lines[prefix + name] = x, (y := _stacked(curves[name]))
            marks += zip((str(p["settings"][along]) for p in points), x.value, y.value, strict=True)
        bound = (
            (self.target.latency, self.target.quantile)
            if self.target and self.target.latency
            else None
        )
        return load_curve(
            lines,
            marks,
            self.unit,
            bound,
            rests_on_moments=any(p["rests_on_moments"] for p in solved),
        )


def _stacked(rows: Sequence[dict[str, Any]]) -> Estimate:
    found = [text.estimate(row) for row in rows]
    return Estimate(np.array([e.value for e in found]), np.array([e.error for e in found]))


def sweep(
    networks: Mapping[Any, Description],
    route: Any = None,
    *,
    keys: Sequence[str] = ("point",),
    quantiles: Sequence[float] = (0.5, 0.95, 0.99),
    tails: Sequence[float] = (),
    target: Target | None = None,
    unit: str = "",
    method: Any = "auto",
    rtol: float = 0.02,
    budget: float = 10,
    seed: int = 0,
) -> Sweep:
    """Solve each of `networks`, with the arguments of `solve`. One that is overloaded says so.

    The dict's keys label the points. They are tuples if `keys` names several columns.
    """
    if not 0 < len(checks.mapping("networks", networks, Description)) <= MAX_POINTS:
        raise InputError(f"a sweep takes 1 to {MAX_POINTS:,} networks, got {len(networks):,}")
    points, notes, wanted = [], dict[str, None](), levels(quantiles).ravel().tolist()
    for label, network in networks.items():
        point: dict[str, Any] = {
            "settings": dict(zip(keys, label if len(keys) > 1 else [label], strict=True))
        }
        try:
            solution = NetworkSolution(
                network, method, rtol=rtol, budget=budget, seed=seed, routes=[route]
            )
            point |= records.latency(solution, route, wanted, tails)
            point |= {"bottleneck": solution.bottleneck, "load": float(solution.load.max())}
            if target:
                periods = network.periods * target.by_period
                point["met"] = judge(
                    solution.inquiry, target.goals(network), periods, rtol, in_full=False
                ).met
            notes |= dict.fromkeys(solution.assumptions)
        except (Overloaded, Unstable) as error:
            problem = "overloaded" if isinstance(error, Overloaded) else "unstable"
            point = {"settings": point["settings"], "problem": problem, "reason": str(error)}
        points.append(point)
    return Sweep(points, list(notes), target, unit)
