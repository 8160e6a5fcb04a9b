"""The machine's float32 limit: fused multiply-adds on registers, on every core in use."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

CHAINS = 12  # Enough independent sums to hide the latency; few enough for AVX2's 16 registers.
ROUNDS = 10_000_000


def _loop(lanes: int) -> str:
    vector = f"<{lanes} x float>"
    fma = f"@llvm.fma.v{lanes}f32"
    starts = [f"%start{i} = load volatile {vector}, ptr %memory, align 4" for i in range(CHAINS)]
    sums = [f"%sum{i} = phi {vector} [%start{i}, %entry], [%next{i}, %loop]" for i in range(CHAINS)]
    updates = [
        f"%next{i} = call {vector} {fma}({vector} %factor, {vector} %factor, {vector} %sum{i})"
        for i in range(CHAINS)
    ]
    stores = [f"store volatile {vector} %next{i}, ptr %memory, align 4" for i in range(CHAINS)]
    return "\n".join(
        [
            f"declare {vector} {fma}({vector}, {vector}, {vector})",
            "define void @spin(ptr %memory) {",
            "entry:",
            f"%factor = load volatile {vector}, ptr %memory, align 4",
            *starts,
            "br label %loop",
            "loop:",
            "%round = phi i64 [0, %entry], [%following, %loop]",
            *sums,
            *updates,
            "%following = add i64 %round, 1",
            f"%more = icmp ult i64 %following, {ROUNDS}",
            "br i1 %more, label %loop, label %exit",
            "exit:",
            *stores,
            "ret void",
            "}",
        ]
    )


def measure(cpu: str) -> float:
    """Floating-point operations a second, with the host's widest vectors or with AVX2."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    widest = 16 if features.get("avx512f") else 8 if features.get("avx2") else 4
    lanes = 8 if cpu == "avx2" else widest
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features.flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))

    def spin_on(core: int) -> None:
        os.sched_setaffinity(0, {core})  # This thread only.
        spin((ctypes.c_float * lanes)(*[0.001] * lanes))

    cores = os.sched_getaffinity(0)
    times = []
    with ThreadPoolExecutor(len(cores)) as pool:
        for _ in range(15):
            start = time.perf_counter()
            list(pool.map(spin_on, cores))
            times.append(time.perf_counter() - start)
    return 2 * lanes * CHAINS * ROUNDS * len(cores) / min(times)
