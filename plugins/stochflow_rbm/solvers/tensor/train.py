"""Alternating sweeps with residual enrichment, after Dolgov and Savostyanov's AMEn."""

import numpy as np

from stochflow_rbm.solvers.tensor.generator import Block, Generator, joint_speeds, leading, mix
from stochflow_rbm.solvers.tensor.local import improve
from stochflow_rbm.solvers.tensor.transform import Factor, TensorTransform

TRIES = 6


class Train:
    """The unknown of A c = 0, from a guess in any bases. Each sweep turns the train round.

    `sides[k]` is the block beyond the bond before core k, as seen from the core in hand. `work`
    counts the nominal seconds so far.
    """

    def __init__(self, generator: Generator, guess: list[Factor], rng: np.random.Generator) -> None:
        self.generator, self.rng, self.work = generator, rng, 0.0
        self.order = [factor.coordinate for factor in guess]
        self.cores = [
            np.linalg.solve(generator.frames[j], generator.bases[j].projection(basis)) @ core
            for j, basis, core in guess
        ]
        self.sides = [Block.empty(len(guess), len(generator.sites[0].grams))] * (len(guess) + 1)
        for k in range(len(guess) - 1):
            x = self.cores[k].reshape(-1, self.cores[k].shape[2])
            self._pass_on(k, x, leading(x[1:], len(x), 1e-14), 1)
        self._turn()

    def transform(self) -> TensorTransform:
        factors = [
            Factor(j, self.generator.bases[j], self.generator.frames[j] @ core)
            for j, core in zip(self.order, self.cores, strict=True)
        ]
        return TensorTransform(factors, self.generator.face_ratios)

    def sweep(self, rank: int, extra: int) -> None:
        """Improve each core, cut it to `rank` functions, and add `extra` ones."""
        power = 0.35 * np.clip(np.log10(self.generator.stiffness / 2), 0, 1)
        for k, j in enumerate(self.order):
            core, work = improve(self.generator, self.sides[k], j, self.sides[k + 1], self.cores[k])
            self.work += work + 1e-3 + 3e-9 * core.size * sum(core.shape)
            if k == len(self.order) - 1:
                self.cores[k] = core
                break
            x = core.reshape(-1, core.shape[2])
            # A slow coordinate feels small errors in fast functions, so a stiff model is cut in an
            # energy norm.
            rows = joint_speeds(self.sides[k], self.generator.sites[j])[1:, None]
            columns = np.r_[rows.min(), self.sides[k + 1].speeds[1:]]
            rows, columns = (rows / rows.min()) ** power, (columns / columns.min()) ** (0.7 * power)
            kept = leading(rows * x[1:] * columns, rank, 1e-12)
            x[1:] = kept @ (kept.T @ (rows * x[1:])) / rows
            kept = np.linalg.qr(kept / rows)[0]
            if extra:
                wanted = self._enrichment(k, x.reshape(core.shape), kept, extra)
                kept = np.linalg.qr(np.hstack([kept, wanted]))[0]
            self._pass_on(k, x, kept, TRIES)
        self._turn()

    def _enrichment(self, k: int, x: np.ndarray, kept: np.ndarray, count: int) -> np.ndarray:
        """The main directions outside `kept` of a Jacobi step on cores k and k + 1 together."""
        generator, (j, after) = self.generator, self.order[k : k + 2]
        near, far, y = self.sides[k], self.sides[k + 2], np.ascontiguousarray(self.cores[k + 1].T)
        Ax, ports_x, span_x = generator.apply(near, j, x, self.order[k + 1 :])
        Ay, ports_y, span_y = generator.apply(far, after, y, self.order[: k + 1])
        coupled = mix(span_y.T @ generator.pairs @ span_x, ports_x)
        left = np.hstack([Ax, x.reshape(Ax.shape), *coupled])
        step = left[1:] @ np.hstack([y.reshape(Ay.shape), Ay, *ports_y]).T
        step /= np.add.outer(
            joint_speeds(near, generator.sites[j])[1:], joint_speeds(far, generator.sites[after])
        )

        def outside(columns: np.ndarray) -> np.ndarray:
            return columns - kept @ (kept.T @ columns)

        sketch = outside(step @ self.rng.standard_normal((step.shape[1], count + 3)))
        return leading(outside(step @ np.linalg.qr(step.T @ sketch)[0]), count, 0)

    def _pass_on(self, k: int, x: np.ndarray, functions: np.ndarray, tries: int) -> None:
        """Make `functions` core k, and move the coefficients of x in them to the next core.

        The projection is oblique, so it can give a block a growing mode, which no RBM has and which
        ruins the sweep. The last and least functions are then left out.
        """
        side, j, rest = self.sides[k], self.order[k], self.order[k + 1 :]
        joined, count = [], functions.shape[1]
        for _ in range(tries):
            joined.append(self.generator.join(side, j, functions[:, :count], rest))
            self.work += self.generator.join_work(side, j, count)
            if joined[-1][0].modes.growth < 0 or count < 6:
                break
            count -= max(1, round(0.08 * count))
        self.sides[k + 1], trial, test = min(joined, key=lambda found: found[0].modes.growth)
        self.cores[k] = trial.reshape(len(side.generator), -1, trial.shape[1])
        self.cores[k + 1] = mix(test.T @ x, self.cores[k + 1])

    def _turn(self) -> None:
        self.order, self.sides = self.order[::-1], self.sides[::-1]
        self.cores = [np.ascontiguousarray(core.T) for core in self.cores[::-1]]
