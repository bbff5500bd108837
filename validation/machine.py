"""The hardware and the library versions that a figure was measured with."""

import os
import platform
import re
import sys
from functools import cache
from pathlib import Path

from refimpl.backend import resolve

_LIBRARIES = ("refimpl", "numpy", "scipy", "numba", "cupy", "torch", "flint", "jax", "peft")


def installed_backends() -> list[str]:
    """The names of the backends that work here. It says which are left out."""
    names = []
    for name in ("numpy", "numba", "cupy"):
        try:
            names.append(resolve(name).name)
        except ValueError:
            print(f"The {name} backend is not available here, so it is not checked.")
    return names


def _processor() -> str:
    # On Linux, platform.processor() gives only the architecture.
    info = Path("/proc/cpuinfo")
    if info.exists():
        model = re.search(r"model name\s*: (.*)", info.read_text("utf-8", "replace"))
        if model:
            return model[1]
    return platform.processor() or platform.machine()


@cache
def describe(backend: str) -> str:
    """The hardware that a backend runs on: "processor, cores", after "GPU; " for CuPy."""
    host = f"{_processor()}, {os.cpu_count()} cores"
    if backend != "cupy":
        return host
    import cupy

    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    return f"{device['name'].decode()}; {host}"


def versions() -> dict[str, str]:
    """The version of Python, and those of the numerical libraries that are loaded."""
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"python": platform.python_version()} | loaded
