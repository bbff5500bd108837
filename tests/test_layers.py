"""Imports run one way. Each layer may use only the layers below it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import refimpl

ROOT = Path(__file__).parents[1]

LAYERS = [
    {"refimpl._core"},
    {"refimpl.backend"},
    {"refimpl.games"},
    {"refimpl.oracle", "refimpl.sets", "refimpl.solvers"},
    {"refimpl.linear"},
    {"refimpl.derivatives", "refimpl.optim"},
    {"refimpl.baselines"},
    {"refimpl.testing", "refimpl.io"},
    {"refimpl.cli"},
    {"numerics"},
    {"validation"},
]
"""From the bottom up. Two in one set may not use each other."""

TEXTBOOK = "refimpl.textbook"
HEIGHT = {TEXTBOOK: -1} | {layer: height for height, layers in enumerate(LAYERS) for layer in layers}


def layer_of(name):
    """The layer of a dotted name, or None outside the project. A public name of refimpl counts where it is defined."""
    package, _, rest = name.partition(".")
    member = rest.partition(".")[0]
    if package != "refimpl":
        return package if package in HEIGHT else None
    if member in ("", "__version__"):
        return None
    return "refimpl." + refimpl._HOMES.get(member, member).partition(".")[0]


def names_used(source):
    """Everything that a file imports, at any depth, and what it reaches as ``refimpl.name``."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "refimpl":
            yield f"refimpl.{node.attr}"


def violations(layer, source):
    used = {layer_of(name) for name in names_used(source)} - {None, layer}
    return {other for other in used if HEIGHT[other] >= HEIGHT[layer]}


def modules(package):
    for file in sorted((ROOT / package).rglob("*.py")):
        if file != ROOT / "refimpl" / "__init__.py":
            yield ".".join(file.relative_to(ROOT).with_suffix("").parts), file.read_text("utf-8")


@pytest.mark.parametrize("package", ["refimpl", "numerics"])
def test_each_layer_uses_only_those_below(package):
    found = {name: violations(layer_of(name), source) for name, source in modules(package)}
    assert {name: layers for name, layers in found.items() if layers} == {}


@pytest.mark.parametrize(
    ("layer", "source"),
    [
        ("refimpl.games", "def late():\n    from refimpl.linear.step import step"),
        ("refimpl.oracle", "import refimpl.solvers"),
        ("refimpl.solvers", "from refimpl import cayley"),
        ("refimpl.backend", "import refimpl\nrefimpl.Game"),
        ("refimpl.cli", "import numerics"),
        (TEXTBOOK, "from refimpl._core import inputs"),
    ],
)
def test_a_planted_violation_is_found(layer, source):
    assert violations(layer, source)


def loaded_by(code):
    report = f"{code}; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", report], text=True, cwd=ROOT).split())


def test_nothing_optional_is_loaded():
    optional = {"numba", "cupy", "autograd", "pytest", "matplotlib", "hypothesis", "numerics"}
    assert not loaded_by("from refimpl import *") & optional
    assert "numpy" not in loaded_by("import refimpl.cli")


def test_the_oracle_loads_none_of_the_solvers():
    assert not loaded_by("import refimpl.oracle") & {"refimpl.linear", "refimpl.solvers"}


def test_a_type_checker_sees_the_names_that_load_on_first_use():
    declared = set(names_used((ROOT / "refimpl" / "__init__.py").read_text("utf-8")))
    assert sorted(refimpl.__all__) == sorted(refimpl._HOMES)
    for name, home in refimpl._HOMES.items():
        assert (f"refimpl.{name}" if home == name else f"refimpl.{home}.{name}") in declared
        assert getattr(refimpl, name).__name__.endswith(name)
    with pytest.raises(AttributeError, match="no_such_function"):
        refimpl.no_such_function()
