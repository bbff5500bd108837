"""``refimpl.nash`` against rational arithmetic."""

import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import refimpl
from validation.fuzz.draw import Draw, WrongAnswer
from validation.payoff_tables import KINDS, broken_promise, draw_table

_FORMS = {"dense": lambda A: A, "sparse": sp.csr_array, "matrix-free": aslinearoperator}


def judge(draw: Draw) -> None:
    """Every promise must hold exactly, on every kind of table. No refusal is fair."""
    kind = draw.pick(*KINDS)
    # A few are large enough for the subgames, the splitting and the interior-point method.
    most = draw.pick_weighted({8: 80, 60: 17, 400: 3})
    m, n = draw.rng.integers(1, most, size=2, endpoint=True).tolist()
    A = draw_table(draw.rng, kind, m, n)
    form = draw.pick(*_FORMS)
    draw.describe(f"{kind}, {form}, of shape {A.shape}")
    result = refimpl.nash(_FORMS[form](A), backend=draw.backend)
    fault = broken_promise(A, result, rtol=1e-10)
    if fault is not None:
        raise WrongAnswer(fault)
