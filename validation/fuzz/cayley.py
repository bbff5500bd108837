"""``refimpl.cayley`` against the oracle."""

import numpy as np

import refimpl
from refimpl import oracle
from refimpl._core.arrays import to_host
from validation.fuzz.draw import Draw, require_at_most
from validation.fuzz.small_case import ORTHOGONALITY, SmallCase


def judge(draw: Draw) -> None:
    """R must be accurate and orthogonal at every step size. No refusal is fair."""
    case = SmallCase(draw)
    draw.describe(str(case))
    R = to_host(refimpl.cayley(case.known.G, case.eta, backend=draw.backend)).astype(float)
    exact = oracle.cayley(case.known.G.astype(float), case.eta).R
    require_at_most(float(np.linalg.norm(R - exact, 2)), case.allowed_error, "The error of R")
    require_at_most(abs(R.T @ R - np.eye(case.n)).max(), ORTHOGONALITY[case.dtype], "max|RᵀR − I|")
