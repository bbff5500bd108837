"""The implicit midpoint (Cayley) step for zero-sum games, with a certified oracle."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from refimpl import baselines as baselines
    from refimpl import derivatives as derivatives
    from refimpl import oracle as oracle
    from refimpl import testing as testing
    from refimpl._core.errors import ConvergenceError as ConvergenceError
    from refimpl._core.errors import NoEquilibriumError as NoEquilibriumError
    from refimpl._core.errors import NonFiniteError as NonFiniteError
    from refimpl.games.game import Game as Game
    from refimpl.linear.advance import advance as advance
    from refimpl.linear.cayley import cayley as cayley
    from refimpl.linear.cayley import rotation_angle as rotation_angle
    from refimpl.linear.schur import skew_schur as skew_schur
    from refimpl.linear.solve import solve as solve
    from refimpl.linear.step import Stepper as Stepper
    from refimpl.linear.step import step as step
    from refimpl.optim.midpoint import Midpoint as Midpoint

# Names load on first use, so that the command line starts without SciPy.
_HOMES = {
    "ConvergenceError": "_core.errors",
    "Game": "games.game",
    "Midpoint": "optim.midpoint",
    "NoEquilibriumError": "_core.errors",
    "NonFiniteError": "_core.errors",
    "Stepper": "linear.step",
    "advance": "linear.advance",
    "baselines": "baselines",
    "cayley": "linear.cayley",
    "derivatives": "derivatives",
    "oracle": "oracle",
    "rotation_angle": "linear.cayley",
    "skew_schur": "linear.schur",
    "solve": "linear.solve",
    "step": "linear.step",
    "testing": "testing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refimpl' has no attribute {name!r}")
    module = import_module(f".{_HOMES[name]}", __name__)
    globals()[name] = module if _HOMES[name] == name else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
