"""The hardware and the library versions that a figure was measured with."""

import os
import platform
import re
import sys
from functools import cache
from pathlib import Path


@cache
def describe(backend: str) -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = f"{name[1] if name else platform.processor() or platform.machine()}, {len(cores())} cores"
    if backend != "cupy":
        return processor
    import cupy

    return f"{cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)['name'].decode()}; {processor}"


def cores() -> list[int]:
    """Those that the process which started this one may use, since a worker is pinned to one of them."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0) | os.sched_getaffinity(os.getppid()))
    return list(range(os.cpu_count() or 1))


def versions() -> dict[str, str]:
    """Python's, and those of the numerical libraries that are loaded."""
    names = ("refimpl", "numpy", "scipy", "numba", "cupy", "torch", "flint", "jax", "peft")
    loaded = {name: str(sys.modules[name].__version__) for name in names if name in sys.modules}
    return {"python": platform.python_version()} | loaded
