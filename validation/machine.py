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
    processor = f"{name[1] if name else platform.processor() or platform.machine()}, {os.cpu_count()} cores"
    if backend != "cupy":
        return processor
    import cupy

    return f"{cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)['name'].decode()}; {processor}"


def versions() -> dict[str, str]:
    """Python's, and those of the numerical libraries that are loaded."""
    names = ("refimpl", "numpy", "scipy", "numba", "cupy", "torch", "flint", "jax", "peft")
    loaded = {name: str(sys.modules[name].__version__) for name in names if name in sys.modules}
    return {"python": platform.python_version()} | loaded
