"""``solve``, against one run of ``lsqr`` for each player."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from refimpl import Game, solve
from refimpl._core.arrays import Array
from validation.bench.inputs import linear_terms, sparse_payoff
from validation.bench.plan import Plan
from validation.bench.timing import Race

TITLE = "solve"

REAL_MATRICES = {"illc1850": 30, "lp_e226": None, "ash219": None}
"""Of the SuiteSparse collection, each with its target."""

_least_squares = partial(lsqr, atol=0, btol=1e-10, conlim=0, iter_lim=10**6)
"""It stops only at our default tolerance for the residual."""


def _race(name: str, A: sp.spmatrix, backend: str, target: float | None) -> Race:
    a, b = linear_terms(A)

    def by_lsqr() -> Array:
        """The equilibrium of least norm has Aᵀu = −b and Av = −a."""
        u = _least_squares(A.T, -b)[0]
        v = _least_squares(A, -a)[0]
        return np.concatenate([u, v])

    return Race(
        group=TITLE,
        case=name,
        ours=lambda: solve(Game.bilinear(A, a, b), backend=backend).x,
        peers={"lsqr twice": by_lsqr},
        tolerance=1e-6,  # What solve promises.
        target=target,
    )


def races(plan: Plan) -> Iterator[Race]:
    for size in plan.cases(2000, 100_000):
        A = sparse_payoff(size, "random") + sp.identity(size)
        yield _race(f"random and well conditioned, {size:,} a player", A, plan.backend, target=1.5)
    if plan.data is None:
        return
    for name, target in REAL_MATRICES.items():
        files = sorted(plan.data.rglob(f"{name}.mtx*"))
        if files:
            A = scipy.io.mmread(files[0], spmatrix=False).tocsr()
            yield _race(name, A, plan.backend, target)
