"""NumPy's vectorised sort, on as many threads as torch has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

_PIECE = 2**17  # The fewest numbers that repay a thread.


def sort_rows(rows: np.ndarray) -> np.ndarray:
    """Sort each row of a matrix in place, and return it."""
    threads = min(torch.get_num_threads(), rows.size // _PIECE)
    if threads < 2:
        rows.sort()
        return rows
    pieces = np.array_split(rows, min(threads, len(rows)))
    with ThreadPoolExecutor(threads) as pool:
        while 2 * len(pieces) <= threads:
            pieces = [half for halves in pool.map(_halves, pieces) for half in halves]
        list(pool.map(np.ndarray.sort, pieces))
    return rows


def _halves(rows: np.ndarray) -> list[np.ndarray]:
    rows.partition(middle := rows.shape[1] // 2)
    return np.split(rows, [middle], 1)
