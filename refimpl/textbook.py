"""The implicit midpoint method as on paper. Read this file first.

A zero-sum game has the field F(x) = Gx + c, with a skew matrix G: Gᵀ = −G. An equilibrium is a zero of F.
The implicit midpoint step of size η evaluates the field halfway between the old state and the new one::

    x⁺ = x − ηF(m),   m = (x + x⁺)/2

With h = η/2, the midpoint m solves (I + hG)m = x − hc, and then x⁺ = 2m − x.

Nothing here checks its inputs, scales them or guards against rounding. Each function says where it stops being
accurate, with eps = 2⁻⁵² for the rounding of a float64. The rest of the package does the same jobs past those points.

References
----------
G. Xue and J. P. Bailey, Implicit Midpoint Gradient Descent: Fast and Learning rate free convergence for Zero-Sum
Games, arXiv:2607.09950.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]


def rotation_angle(omega: ArrayLike, eta: float) -> Floats:
    """The angle θ = 2·arctan(ηω/2) by which a step turns the plane of G = [[0, ω], [−ω, 0]].

    It is accurate until ηω overflows.

    >>> float(np.degrees(rotation_angle(1, eta=2)))
    90.0
    """
    return 2 * np.arctan(eta * np.asarray(omega, float) / 2)


def cayley(G: ArrayLike, eta: float) -> Floats:
    """The orthogonal matrix R = (I + hG)⁻¹(I − hG). When c = 0, a step is x⁺ = Rx.

    It is off by about eps·h‖G‖, so for a singular G, a long step is no longer orthogonal.

    >>> cayley([[0, 1], [-1, 0]], eta=1)
    array([[ 0.6, -0.8],
           [ 0.8,  0.6]])
    """
    hG = eta / 2 * np.asarray(G, float)
    I = np.eye(len(hG))
    return np.linalg.solve(I + hG, I - hG)


def step(G: ArrayLike, c: ArrayLike, x: ArrayLike, eta: float) -> Floats:
    """The next state x⁺, by one linear solve for the midpoint.

    It is off by about eps·h‖G‖, so for a singular G, long steps let the distance to the equilibrium drift.

    >>> step([[0, 1], [-1, 0]], c=[0, 0], x=[1, 0], eta=1).round(12)
    array([0.6, 0.8])
    """
    G, c, x = _arrays(G, c, x)
    h = eta / 2
    I = np.eye(len(G))
    m = np.linalg.solve(I + h * G, x - h * c)
    return 2 * m - x


def fixed_point_step(G: ArrayLike, c: ArrayLike, x: ArrayLike, eta: float, iterations: int) -> Floats:
    """x⁺ without a solve, by repeating m ← x − hF(m).

    Each iteration multiplies the error by −hG, so it diverges once η‖G‖ is above 2.

    >>> fixed_point_step([[0, 1], [-1, 0]], c=[0, 0], x=[1, 0], eta=1, iterations=50).round(12)
    array([0.6, 0.8])
    """
    G, c, x = _arrays(G, c, x)
    h = eta / 2
    m = x
    for _ in range(iterations):
        m = x - h * (G @ m + c)
    return 2 * m - x


def minimal_residual_step(G: ArrayLike, c: ArrayLike, x: ArrayLike, eta: float, iterations: int) -> Floats:
    """x⁺ from one product with G an iteration, at any step size.

    After k iterations, m has the smallest residual r = x − hc − (I + hG)m that k products can give, as in GMRES.
    GMRES keeps all its search directions p. Since G is skew, the last two are enough.

    It takes up to about η‖G‖ iterations for each digit, and gets no closer than about eps·h‖G‖.

    >>> minimal_residual_step([[0, 1], [-1, 0]], c=[0, 0], x=[1, 0], eta=4, iterations=2).round(12)
    array([-0.6,  0.8])
    """
    G, c, x = _arrays(G, c, x)
    h = eta / 2
    m = np.zeros_like(x)
    r = x - h * c
    p = r
    p_before = np.zeros_like(x)
    alpha_before = 1.0
    for _ in range(iterations):
        hGp = h * (G @ p)
        if p @ p == 0:  # Solved exactly.
            break
        # The step along p that minimises the residual. As p ⟂ Gp, the denominator is ‖(I + hG)p‖².
        alpha = (r @ r) / (p @ p + hGp @ hGp)
        # It is at most 1 on paper. Once r is rounding alone, a larger one would throw m off again.
        alpha = min(alpha, 1.0)
        m = m + alpha * p
        p_next = (1 - alpha_before) * p_before - alpha * hGp
        r = p_next + (1 - alpha) * p
        p_before = p
        p = p_next
        alpha_before = alpha
    return 2 * m - x


def solve(G: ArrayLike, c: ArrayLike, x: ArrayLike, eta: float, restarts: int) -> Floats:
    """The equilibrium nearest to x, by restarting each step from the midpoint of the one before.

    Steps only circle an equilibrium, but a midpoint lies inside the circle: in a plane of frequency ω, it is nearer
    by the factor 1/√(1 + h²ω²).

    Planes with hω ≪ 1 hardly move, each restart adds eps·h‖G‖ of error along the kernel of G, and if there is no
    equilibrium, x runs away in silence.

    >>> solve([[0, 1], [-1, 0]], c=[-2, 1], x=[0, 0], eta=100, restarts=10).round(12)
    array([1., 2.])
    """
    G, c, x = _arrays(G, c, x)
    for _ in range(restarts):
        x = (x + step(G, c, x, eta)) / 2
    return x


def _arrays(*values: ArrayLike) -> list[Floats]:
    return [np.asarray(value, float) for value in values]
