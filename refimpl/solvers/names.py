"""The solvers that a caller can ask for by name."""

from importlib import import_module
from typing import Literal, TypeAlias, get_args

from refimpl.solvers.protocol import Solver

SolverName: TypeAlias = Literal["auto", "direct", "schur", "fixed_point", "chebyshev", "gmres", "lsqr", "minres"]
"""The planner makes the first two. Each other is the ``SOLVER`` of this folder's file of that name."""

SOLVERS: tuple[SolverName, ...] = get_args(SolverName)

SolverChoice: TypeAlias = SolverName | type[Solver]
"""A name, or a class of the caller's own."""


def require_solver(solver: object) -> None:
    if solver not in SOLVERS and not (isinstance(solver, type) and issubclass(solver, Solver)):
        raise ValueError(f"Unknown solver {solver!r}. Choose one of: {', '.join(SOLVERS)}.")


def solver_class(solver: SolverChoice) -> type[Solver]:
    if isinstance(solver, str):
        return import_module(f"refimpl.solvers.{solver}").SOLVER
    return solver
