"""Turns LLVM text into machine code. This is the one thing that outlives a run."""

import functools
from collections.abc import Sequence

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock  # LLVM's context is shared with numba


@functools.cache
def _features() -> dict[str, bool]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def vector_bytes() -> int:
    """The width of the widest registers."""
    return 64 if _features().get("avx512f") else 32 if _features().get("avx") else 16


def _target() -> llvm.TargetMachine:
    features = _features().flatten()  # type: ignore[attr-defined]
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features, opt=2, jit=True
    )


def source(arguments: str, body: str, declarations: Sequence[str]) -> str:
    """A module with one function, named `run`."""
    attributes = (
        f'nounwind alignstack({vector_bytes()}) "min-legal-vector-width"="{8 * vector_bytes()}"'
    )
    return "\n".join([*declarations, f"define i64 @run({arguments}) {attributes} {{", body, "}"])


class Code:
    """The machine code of a module. It stays at `address` for as long as this object lives."""

    def __init__(self, text: str) -> None:
        with global_compiler_lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), _target())
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("run")


compiled = functools.lru_cache(maxsize=512)(Code)


def assembly(text: str) -> str:
    """The module in the machine's assembly language, for people to read."""
    with global_compiler_lock:
        return _target().emit_assembly(llvm.parse_assembly(text))
