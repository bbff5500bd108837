"""The implicit midpoint (Cayley) step for zero-sum games, with a certified oracle."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from . import baselines as baselines
    from . import derivatives as derivatives
    from . import oracle as oracle
    from . import testing as testing
    from .equilibrium import solve as solve
    from .errors import ConvergenceError as ConvergenceError
    from .errors import NoEquilibriumError as NoEquilibriumError
    from .errors import NonFiniteError as NonFiniteError
    from .game import Game as Game
    from .midpoint import Midpoint as Midpoint
    from .schur import skew_schur as skew_schur
    from .stepping import Stepper as Stepper
    from .stepping import step as step
    from .trajectory import advance as advance
    from .transform import cayley as cayley
    from .transform import rotation_angle as rotation_angle

# Names load on first use, so that the command line starts without SciPy.
_HOMES = {
    "ConvergenceError": "errors",
    "Game": "game",
    "Midpoint": "midpoint",
    "NoEquilibriumError": "errors",
    "NonFiniteError": "errors",
    "Stepper": "stepping",
    "advance": "trajectory",
    "baselines": "baselines",
    "cayley": "transform",
    "derivatives": "derivatives",
    "oracle": "oracle",
    "rotation_angle": "transform",
    "skew_schur": "schur",
    "solve": "equilibrium",
    "step": "stepping",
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
