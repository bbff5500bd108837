"""The implicit midpoint (Cayley) step for zero-sum games, with a certified oracle.

To learn the method, read ``refimpl/textbook.py``. To use it, start from :class:`Game`, :func:`step` and :func:`solve`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# A type checker reads only a literal list here, and the imports below. A test holds both against _HOMES.
__all__ = [
    "ConvergenceError",
    "Game",
    "Midpoint",
    "NoEquilibriumError",
    "NonFiniteError",
    "Stepper",
    "advance",
    "baselines",
    "cayley",
    "derivatives",
    "nash",
    "oracle",
    "rotation_angle",
    "sets",
    "skew_schur",
    "solve",
    "step",
    "step_batch",
    "testing",
    "textbook",
]

if TYPE_CHECKING:
    from refimpl import baselines, derivatives, oracle, sets, testing, textbook
    from refimpl._core.errors import ConvergenceError, NoEquilibriumError, NonFiniteError
    from refimpl.games.game import Game
    from refimpl.linear.advance import advance
    from refimpl.linear.batch import step_batch
    from refimpl.linear.cayley import cayley, rotation_angle
    from refimpl.linear.nash import nash
    from refimpl.linear.schur import skew_schur
    from refimpl.linear.solve import solve
    from refimpl.linear.step import Stepper, step
    from refimpl.optim.midpoint import Midpoint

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
    "nash": "linear.nash",
    "oracle": "oracle",
    "rotation_angle": "linear.cayley",
    "sets": "sets",
    "skew_schur": "linear.schur",
    "solve": "linear.solve",
    "step": "linear.step",
    "step_batch": "linear.batch",
    "testing": "testing",
    "textbook": "textbook",
}


def _load(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'refimpl' has no attribute {name!r}")
    module = import_module(f"refimpl.{_HOMES[name]}")
    value = module if _HOMES[name] == name else getattr(module, name)
    # Python looks in the module before it calls __getattr__, so each name is loaded once.
    globals()[name] = value
    return value


# A type checker that saw a module's __getattr__ would accept every name, misspelt or not.
if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
