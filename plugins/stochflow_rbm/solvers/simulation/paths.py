"""The compiled loop. Levels 0, 1 and 2 follow one Brownian path with steps h, 4h and 16h."""

import numpy as np

from stochflow_rbm.reflection import compiled, push

RATIO = 4
LEVELS = 3
STRIDE = RATIO ** (LEVELS - 1)


@compiled
def advance(
    z: np.ndarray,
    drift: np.ndarray,
    shocks: np.ndarray,
    pushes: np.ndarray,
    rng: np.random.Generator,
    states: np.ndarray,
    noise: np.ndarray,
    pushed: np.ndarray,
) -> None:
    """Move z, `[LEVELS, d]`, by n strides of 16h.

    `drift` is μh, and the rows of `shocks` are those of a factor of Σh. For each stride, `states`
    `[n, LEVELS, d]` gets z at its end, `noise` `[n, d]` the Brownian increment, and `pushed`
    `[n, d]` the increase of Y in the last fine step.
    """
    d = len(drift)
    variance = np.zeros(d)
    for k in range(len(shocks)):
        for j in range(d):
            variance[j] += shocks[k, j] ** 2
    move, lowest = np.zeros((LEVELS, d)), np.zeros((LEVELS, d))
    q, w, y = np.empty(d), np.empty(d), np.empty(d)
    for i in range(len(states)):
        for step in range(1, STRIDE + 1):
            for j in range(d):
                move[0, j], w[j] = drift[j], rng.standard_exponential()
            for k in range(len(shocks)):
                normal = rng.standard_normal()
                for j in range(d):
                    move[0, j] += normal * shocks[k, j]
            for j in range(d):  # the minimum of a Brownian bridge
                lowest[0, j] = (move[0, j] - np.sqrt(move[0, j] ** 2 + 2 * variance[j] * w[j])) / 2

            for level in range(1 + (step % RATIO == 0) + (step == STRIDE)):  # those that step now
                outside = False
                for j in range(d):
                    q[j] = z[level, j] + lowest[level, j]
                    w[j], y[j] = q[j], 0.0
                    outside |= q[j] < 0
                if outside:
                    push(q, pushes, w, y)
                for j in range(d):
                    z[level, j] = max(w[j], 0.0) + (move[level, j] - lowest[level, j])
                if step == STRIDE and level == 0:
                    for j in range(d):
                        pushed[i, j] = y[j]
                if level + 1 < LEVELS:
                    for j in range(d):
                        reached = move[level + 1, j] + lowest[level, j]
                        lowest[level + 1, j] = min(lowest[level + 1, j], reached)
                        move[level + 1, j] += move[level, j]
                else:
                    for j in range(d):
                        noise[i, j] = move[level, j] - STRIDE * drift[j]
                for j in range(d):
                    move[level, j], lowest[level, j] = 0.0, 0.0
        for level in range(LEVELS):
            for j in range(d):
                states[i, level, j] = z[level, j]
