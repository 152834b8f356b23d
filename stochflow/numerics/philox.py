"""Counter-based random numbers: Philox4x32-10 (Salmon et al., SC 2011) and Box–Muller.

The key is the seed and the counter is (block, replica, step, stream). One block gives two
float64 or four float32 numbers, so a number never depends on which others are drawn.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from stochflow.jit import inline, serial
from stochflow.numerics.compiled import Loop, share
from stochflow.numerics.elementary import half_circle, half_circle32, log, log32

_M0, _M1, _W0, _W1, _LOW = 0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85, 0xFFFFFFFF
_TILE, OVERRUN = 256, 64
WORKSPACE = 16 * _TILE
"""The bytes of `words` that `fill_row` needs."""

_PLAIN_BLOCKS = 1 << 24


def draw(
    seed: int, stream: int, steps: range, replicas: range, size: int, normal: bool, like: Tensor
) -> Tensor:
    """`[steps, replicas, size]` standard normal numbers, or uniform ones inside (0, 1)."""
    if like.is_mps:  # it has no float64, which `draw_plain` needs
        return draw(
            seed, stream, steps, replicas, size, normal, like.new_empty(0, device="cpu")
        ).to(like)
    if not like.is_cpu:
        return draw_plain(seed, stream, steps, replicas, size, normal, like)
    single = like.dtype == torch.float32
    out = np.empty((len(steps), len(replicas), size), np.float32 if single else np.float64)
    words = (*key_words(seed), stream, steps.start, replicas.start)
    _fill(out.size, out.reshape(-1), size, len(replicas), words, normal)
    return torch.from_numpy(out)


def key_words(seed: int) -> tuple[int, int]:
    """The seed as Philox's key."""
    return seed & _LOW, seed >> 32


def philox(c0: Any, c1: Any, c2: Any, c3: Any, k0: int, k1: int) -> tuple[Any, Any, Any, Any]:
    """Four random 32-bit words, held in 64-bit integers or tensors of them."""
    for _ in range(10):
        p0, p1 = (c0 & _LOW) * _M0, (c2 & _LOW) * _M1
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1, (p0 >> 32) ^ c3 ^ k1, p0
        k0, k1 = k0 + _W0, k1 + _W1
    return c0 & _LOW, c1 & _LOW, c2 & _LOW, c3 & _LOW


def draw_plain(
    seed: int, stream: int, steps: range, replicas: range, size: int, normal: bool, like: Tensor
) -> Tensor:
    """`draw` in torch, for any device."""
    single = like.dtype == torch.float32
    blocks = -(-size // (4 if single else 2))
    block, replica, step = (
        torch.arange(r.start, r.stop, device=like.device) for r in (range(blocks), replicas, steps)
    )
    pieces = []
    for part in block.split(max(1, _PLAIN_BLOCKS // (len(steps) * len(replicas)))):
        c0, c1, c2 = torch.broadcast_tensors(part, replica[:, None], step[:, None, None])
        words = torch.stack(philox(c0, c1, c2, stream, *key_words(seed)), -1)
        bits = words if single else words[..., ::2] << 21 | words[..., 1::2] >> 11
        if normal:
            width = 32 if single else 53
            radius = (
                -2 * torch.log(((bits[..., ::2] >> 1).double() + 0.5) / 2 ** (width - 1))
            ).sqrt()
            radius = radius * (1 - 2 * (bits[..., 1::2] & 1))
            angle = math.pi * ((bits[..., 1::2] >> 1).double() / 2 ** (width - 1) - 0.5)
            values = torch.stack([radius * angle.cos(), radius * angle.sin()], -1).flatten(2)
        else:
            kept, dropped = (23, 9) if single else (52, 1)
            values = (((bits >> dropped).double() + 0.5) / 2**kept).flatten(2)
        pieces.append(values.to(like.dtype))
    return torch.cat(pieces, -1)[..., :size]


_philox = inline(philox)


@inline
def _fraction(bits: int) -> float:
    """52 bits as a number in [0, 1), without the slow conversion of a 64-bit integer."""
    return np.int64(bits | 0x3FF0000000000000).view(np.float64) - 1.0


@serial
def _convert64(words: np.ndarray, blocks: int, normal: bool, out: np.ndarray) -> None:
    for i in range(blocks):
        first = np.int64(words[0, i]) << 20 | np.int64(words[1, i]) >> 12
        second = np.int64(words[2, i]) << 20 | np.int64(words[3, i]) >> 12
        u, v = _fraction(first) + 2.0**-53, _fraction(second)
        if normal:
            radius = math.sqrt(-2 * log(u))
            radius = -radius if words[3, i] & 2048 else radius
            cosine, sine = half_circle(v - 0.5)
            out[2 * i], out[2 * i + 1] = radius * cosine, radius * sine
        else:
            out[2 * i], out[2 * i + 1] = u, v + 2.0**-53


@inline
def _pair32(first: np.uint32, second: np.uint32, normal: bool) -> tuple[np.float32, np.float32]:
    half = np.float32(0.5)
    if not normal:
        return (
            (np.float32(np.int32(first >> 9)) + half) * np.float32(2.0**-23),
            (np.float32(np.int32(second >> 9)) + half) * np.float32(2.0**-23),
        )
    u = (np.float32(np.int32(first >> 1)) + half) * np.float32(2.0**-31)
    radius = np.sqrt(np.float32(-2) * log32(u))
    radius = -radius if second & 1 else radius
    cosine, sine = half_circle32(np.float32(np.int32(second >> 1)) * np.float32(2.0**-31) - half)
    return radius * cosine, radius * sine


@serial
def _convert32(words: np.ndarray, blocks: int, normal: bool, out: np.ndarray) -> None:
    for i in range(blocks):
        out[4 * i], out[4 * i + 1] = _pair32(words[0, i], words[1, i], normal)
        out[4 * i + 2], out[4 * i + 3] = _pair32(words[2, i], words[3, i], normal)


@serial
def _scramble(words: np.ndarray, blocks: int, stream: int, k0: int, k1: int) -> None:
    for i in range(blocks):
        c0, c1, c2 = np.int64(words[0, i]), np.int64(words[1, i]), np.int64(words[2, i])
        words[0, i], words[1, i], words[2, i], words[3, i] = _philox(c0, c1, c2, stream, k0, k1)


@inline
def _numbers(
    words: np.ndarray, blocks: int, stream: int, k0: int, k1: int, normal: bool, out: np.ndarray
) -> None:
    """The numbers of the first blocks, whose other three counters are in `words`."""
    _scramble(words, blocks, stream, k0, k1)
    if out.itemsize == 8:
        _convert64(words, blocks, normal, out)
    else:
        _convert32(words, blocks, normal, out)


@inline
def scratch(threads: int) -> np.ndarray:
    """Working space for `fill_row`, for each thread."""
    return np.empty((threads, 4, _TILE), np.uint32)


@serial
def fill_row(
    out: np.ndarray, first: int, count: int, keys: tuple[int, ...], normal: bool, words: np.ndarray
) -> None:
    """`count` numbers of one row of `draw`, from number `first` on, for use in a compiled loop.

    `keys` is the seed's two words, the stream, the step and the replica. `first` is a multiple of
    4, and `out` needs room for `OVERRUN` more numbers.
    """
    k0, k1, stream, step, replica = keys
    lanes = 16 // out.itemsize
    for done in range(0, count, lanes * _TILE):
        blocks = min(_TILE, -(-(count - done) // (16 * lanes)) * 16)
        start = (first + done) // lanes
        for i in range(blocks):
            words[0, i], words[1, i], words[2, i] = start + i, replica, step
        _numbers(words, blocks, stream, k0, k1, normal, out[done:])


@serial
def _fill_tiles(
    out: np.ndarray,
    size: int,
    replicas: int,
    keys: tuple[int, ...],
    normal: bool,
    first: int,
    last: int,
) -> None:
    """Whole tiles of blocks run across the ends of rows, so short rows vectorise as well."""
    k0, k1, stream, first_step, first_replica = keys
    lanes = 16 // out.itemsize
    per_row = -(-size // lanes)
    total = per_row * (out.size // size)
    words = np.zeros((4, _TILE), np.uint32)
    values = np.empty(lanes * _TILE, out.dtype)
    runs = np.empty((_TILE, 3), np.int64)
    for tile in range(first, last):
        row, block = divmod(tile * _TILE, per_row)
        step, replica = divmod(row, replicas)
        filled = count = 0
        while filled < min(_TILE, total - tile * _TILE):
            length = min(per_row - block, _TILE - filled)
            for i in range(length):
                at = np.uint64(filled + i)
                words[0, at], words[1, at] = block + i, first_replica + replica
                words[2, at] = first_step + step
            runs[count, 0], runs[count, 1] = row * size + lanes * block, lanes * filled
            runs[count, 2] = min(lanes * length, size - lanes * block)
            filled, count, row, block = filled + length, count + 1, row + 1, 0
            step, replica = (step + 1, 0) if replica + 1 == replicas else (step, replica + 1)
        _numbers(words, (filled + 15) // 16 * 16, stream, k0, k1, normal, values)
        for run in range(count):
            target, source = runs[run, 0], runs[run, 1]
            for i in range(runs[run, 2]):
                out[np.uint64(target + i)] = values[np.uint64(source + i)]


@Loop
def _fill(
    threads: int, out: np.ndarray, size: int, replicas: int, keys: tuple[int, ...], normal: bool
) -> None:
    blocks = -(-size // (16 // out.itemsize)) * (out.size // size)
    for thread in numba.prange(threads):
        first, last = share(-(-blocks // _TILE), thread, threads)
        _fill_tiles(out, size, replicas, keys, normal, first, last)
