"""Refuses a request that cannot fit, before an allocator does so with a traceback."""

import ctypes
import gc
import platform

import psutil
import torch

from stochflow.errors import InputError

_SMALL = 2**24  # Below this many bytes, asking the system would cost more than the work.


def free_memory(device: torch.device | None = None) -> int:
    """The bytes that this process can still get, within its `ulimit -v`."""
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    if psutil.LINUX:
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            free = min(free, max(limit - process.memory_info().vms, 0))
    return free


def return_free_pages() -> None:
    """glibc keeps the pages of freed arrays that lie between small objects, unless it is asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def require_memory(
    what: str, needed: float, remedy: str, device: torch.device | None = None
) -> None:
    """Refuse `what` unless `needed` bytes are free."""
    if needed <= _SMALL or needed <= free_memory(device):
        return
    gc.collect()  # the arrays of a finished run may still be waiting for this
    if needed > (free := free_memory(device)):
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"are free; {remedy}"
        )
