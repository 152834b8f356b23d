"""Builds kernels for an H100 without one. It runs as a script, where Triton does not interpret."""

import json
import sys

import triton
from triton.backends.compiler import GPUTarget

from stochflow.compiler.gpu import machine, totals

POINTERS = {"float64": "fp64", "float32": "fp32", "int64": "i64", "int32": "i32", "bool": "u1"}


def described(launcher):
    """What `built` needs to know of a launcher's kernel."""
    arguments = [0, 0, 1, *launcher._fixed, *launcher._parameters[0, 0]]
    pointers = [str(getattr(x, "dtype", "")).removeprefix("torch.") for x in arguments]
    aligned = [bool(kind) or x % 16 == 0 for kind, x in zip(pointers, arguments, strict=True)]
    return [launcher.kernel.source, pointers, aligned, launcher.kernel.tile.warps]


def built(source, pointers, aligned, warps):
    kernel, signature, hints = machine.loaded(source), {}, {}
    for k, parameter in enumerate(kernel.params):
        kind = f"*{POINTERS[pointers[k]]}" if pointers[k] else parameter.annotation_type
        signature[parameter.name] = kind
        if aligned[k] and not (parameter.do_not_specialize or kind.startswith("fp")):
            hints[(k,)] = [["tt.divisibility", 16]]
    return _compiled(kernel, signature, {}, hints, num_warps=warps, **machine.OPTIONS)


def second_stage():
    types = ["*fp64", "*i64", "i32", "i32", "constexpr"]
    signature = dict(zip(totals._combine.arg_names, types, strict=True))
    return _compiled(totals._combine, signature, {"WIDTH": totals.MAX_PROGRAMS}, {})


def _compiled(kernel, signature, constants, hints, **options):
    source = triton.compiler.ASTSource(kernel, signature, constants, hints)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


if __name__ == "__main__":
    kernels = [second_stage(), *(built(*kernel) for kernel in json.load(sys.stdin))]
    json.dump([[len(x.asm["cubin"]), x.metadata.shared] for x in kernels], sys.stdout)
