r"""Small nonlinear games with certified steps: :math:`F(x) = Gx + c + B^T (Bx)^3`, cubed entry by entry.

The cubic term is the gradient of a convex function. So F is monotone, the midpoint is unique, and its error
is at most the norm of its residual, as in the linear case. That residual is computed in rational numbers.
"""

from fractions import Fraction

import numpy as np

from refimpl._core.arrays import norm
from refimpl._core.errors import ConvergenceError


def field(G: np.ndarray, c: np.ndarray, B: np.ndarray, x: np.ndarray) -> np.ndarray:
    return G @ x + c + B.T @ (B @ x) ** 3


def jacobian(G: np.ndarray, B: np.ndarray, x: np.ndarray) -> np.ndarray:
    return G + 3 * B.T * (B @ x) ** 2 @ B


def certified_step(
    G: np.ndarray, c: np.ndarray, B: np.ndarray, x: np.ndarray, eta: float, *, linearized: bool
) -> tuple[np.ndarray, float]:
    """The linearly implicit step or the full one, and a bound on its error."""
    rational = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    (exact_G, exact_c, exact_B, start), h = map(rational, (G, c, B, x)), Fraction(eta) / 2
    F, J, m = field(exact_G, exact_c, exact_B, start), jacobian(exact_G, exact_B, start), start
    for _ in range(200):
        at_m = F + J @ (m - start) if linearized else field(exact_G, exact_c, exact_B, m)
        residual = (m - start + h * at_m).astype(float)
        if norm(residual) <= 1e-20 * max(norm(x), norm(m.astype(float))):
            following = (2 * m - start).astype(float)
            return following, 2.01 * norm(residual) + 2.0**-53 * norm(following)
        slope = jacobian(G, B, x if linearized else m.astype(float))
        m = m - rational(np.linalg.solve(np.eye(len(x)) + eta / 2 * slope, residual))
    raise ConvergenceError("Newton's method did not find the midpoint of a nonlinear case.")
