"""The line that says what a table was measured with."""


def measured_on(hardware: str | None, versions: dict[str, str]) -> str:
    """A sentence on the hardware, where that matters, and the libraries.

    >>> measured_on("A processor, 2 cores", {"numpy": "2.0.0"})
    'Measured on A processor, 2 cores, with numpy 2.0.0.'
    """
    libraries = ", ".join(f"{name} {version}" for name, version in versions.items())
    if hardware is None:
        return f"{libraries}."
    return f"Measured on {hardware}, with {libraries}."
