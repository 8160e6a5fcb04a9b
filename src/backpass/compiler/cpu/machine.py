"""The processor that code is built for, and the one place that calls LLVM."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import threading
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from backpass.errors import SettingError

_VECTOR_BYTES_BY_CPU = {"x86-64": 16, "nehalem": 16, "haswell": 32, "skylake-avx512": 64}
_FEATURE_FOR_CPU = {
    "x86-64": "sse2",
    "nehalem": "sse4.2",
    "haswell": "avx2",
    "skylake-avx512": "avx512vl",
}

_QUICK_SOURCE = 100_000

_llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM halfway through another thread's compile.
    os.register_at_fork(
        before=_llvm_lock.acquire,
        after_in_parent=_llvm_lock.release,
        after_in_child=_llvm_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    llvm: str = llvmlite.__version__

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def fuses(self) -> bool:
        """Whether it has a fused multiply-add."""
        return (
            not self.is_x86
            or "+fma," in self.features
            or (not self.features and self.vector_bytes > 16)
        )

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32


def current_target() -> Target:
    """This processor, or the older x86 one that `BACKPASS_CPU` names."""
    return _target(os.environ.get("BACKPASS_CPU", ""))


@functools.cache
def _target(cpu: str) -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not cpu:
        vector_bytes = 64 if features.get("avx512vl") else 32 if features.get("avx2") else 16
        return Target(triple, llvm.get_host_cpu_name(), features.flatten(), vector_bytes)
    usable = [name for name, feature in _FEATURE_FOR_CPU.items() if features.get(feature)]
    if cpu not in usable:
        raise SettingError(f"BACKPASS_CPU is {cpu!r}, but this processor can run only {usable}.")
    return Target(triple, cpu, "", _VECTOR_BYTES_BY_CPU[cpu])


def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


def _parse(source: str, target: Target) -> Any:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple = target.triple
    module.verify()
    return module


def build_object(source: str, target: Target) -> bytes:
    def build() -> bytes:
        with _llvm_lock:
            return bytes(_machine(target).emit_object(_parse(source, target)))

    if len(source) < _QUICK_SOURCE:
        return build()
    # Python cannot answer Ctrl-C inside LLVM, but it can while it waits for another thread.
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(1)
    try:
        code = executor.submit(build).result()
    finally:
        executor.shutdown(wait=False)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # Or what LLVM has freed would stay with the process.
    return code


def build_assembly(source: str, target: Target) -> str:
    with _llvm_lock:
        return str(_machine(target).emit_assembly(_parse(source, target)))


class LoadedCode:
    """Machine code in executable memory, which is freed when this object is."""

    def __init__(self, code: bytes, target: Target) -> None:
        with _llvm_lock:
            # llvmlite's own memory manager keeps code within reach of its constants.
            self._engine = llvm.create_mcjit_compiler(
                _parse("", target), _machine(target), use_lmm=True
            )
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
