"""The certified step: rounded from the exact answer for the floats given, with a proved bound on its error.

Since ‖(I + hG)⁻¹‖₂ ≤ 1, the error of a midpoint is at most the norm of its residual. So any rough solver may
propose corrections, as long as the residual is kept exactly.

- This file checks the inputs.
- ``certificate.py`` scales the problem, and rounds the answer and its bound.
- ``refinement.py`` is the loop of corrections.
- ``exact.py`` has the sums and products that lose nothing, and ``rounded.py`` the plain ones.

The oracle shares only input checks with the code that it judges, so that one mistake cannot hide in both.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import Array, to_host
from refimpl.games.game import Game, require_game
from refimpl.oracle.certificate import BOUND_MARGIN, certify
from refimpl.oracle.rounded import frobenius_norm

__all__ = ["MOST_UNKNOWNS", "CertifiedCayley", "CertifiedStep", "cayley", "certify", "step"]

Bound: TypeAlias = Any
"""A float, or for a stack an array of them. That depends on shapes, which a type checker cannot see."""

MOST_UNKNOWNS = 8192
"""The oracle works on dense matrices and keeps about eight of them, which is 4 GiB at this size."""


@dataclass(frozen=True)
class CertifiedStep:
    """‖x − exact‖₂ ≤ ``error_bound``, which has one entry for each state of a stack."""

    x: Array
    error_bound: Bound


@dataclass(frozen=True)
class CertifiedCayley:
    """‖R − exact‖ ≤ ``error_bound`` in the Frobenius norm, and so in the 2-norm and in each entry."""

    R: Array
    error_bound: Bound


def step(game: Game, x: ArrayLike, eta: float) -> CertifiedStep:
    """The next state x⁺ = x − ηF((x + x⁺)/2), within 4 eps of exact, relative to the larger of ‖x‖ and ‖x⁺‖.

    Parameters
    ----------
    game : Game
        Dense or sparse, with at most ``MOST_UNKNOWNS`` unknowns.
    x : array_like of shape (..., n)
        A state, or a stack of them.
    eta : float
        The step size η > 0.

    Returns
    -------
    CertifiedStep
        x⁺ as a NumPy array, and a proved bound on its error.

    Raises
    ------
    ConvergenceError
        If x⁺ overflows, or the answer cannot be certified. It always can for η‖G‖₂ ≤ 1e13.

    Examples
    --------
    >>> result = step(Game([[0, 1], [-1, 0]]), [1, 0], eta=1.0)
    >>> result.x, result.error_bound < 1e-16
    (array([0.6, 0.8]), True)
    """
    require_game(game)
    states = to_host(inputs.states(x, game.n))
    eta = inputs.step_size(eta)
    if game.matrix_free:
        raise TypeError("The oracle needs the matrix's entries, not a LinearOperator. Pass it dense or sparse.")
    _require_small(game.n)
    dtype = inputs.result_dtype(game, states)
    x_next, bounds = certify(game.toarray(), to_host(game.offset), states.reshape(-1, game.n), eta, dtype)
    return CertifiedStep(x_next.reshape(states.shape), _shaped(bounds, states.shape[:-1]))


def cayley(G: ArrayLike, eta: ArrayLike) -> CertifiedCayley:
    """The Cayley transform R = (I + hG)⁻¹(I − hG) with h = η/2, each column within 4 eps of exact.

    Parameters
    ----------
    G : array_like of shape (..., n, n)
        A skew matrix, or a batch of them. One that is skew only up to rounding is replaced by (G − Gᵀ)/2.
    eta : array_like
        The step size η > 0, which broadcasts against the batch dimensions.

    Returns
    -------
    CertifiedCayley
        R as a NumPy array in the precision of ``G``, and a proved bound on the error of each matrix.

    Raises
    ------
    ConvergenceError
        If the answer cannot be certified. It always can for η‖G‖₂ ≤ 1e13.

    Examples
    --------
    >>> cayley([[0, 1], [-1, 0]], eta=1.0).R
    array([[ 0.6, -0.8],
           [ 0.8,  0.6]])
    """
    stack = to_host(inputs.real_array(G, "G"))
    inputs.require_square(stack.shape)
    n = stack.shape[-1]
    etas = inputs.step_sizes(eta)
    _require_small(n)
    batch = inputs.batch_shape(stack.shape, etas.shape)
    stack = np.broadcast_to(_skew_part(stack), (*batch, n, n))
    etas = np.broadcast_to(etas, batch)

    R = np.empty(stack.shape, stack.dtype)
    bounds = np.empty(batch)
    for index in np.ndindex(batch):
        # Column j of R is the step from the j-th unit vector.
        columns, column_bounds = certify(stack[index], None, np.eye(n), float(etas[index]), stack.dtype)
        R[index] = columns.T
        bounds[index] = frobenius_norm(column_bounds) * BOUND_MARGIN
    return CertifiedCayley(R, _shaped(bounds, batch))


def _skew_part(G: Array) -> Array:
    """(G − Gᵀ)/2, rounded to G's precision, for a stack that is skew up to rounding."""
    inputs.finite_peak(G, "G")
    transposed = G.swapaxes(-1, -2)
    if np.array_equal(G, -transposed):
        return G
    # This call is only the check. Its result is the fast paths' arithmetic.
    inputs.skew_part(G)
    with np.errstate(over="ignore"):
        halved_last = (G - transposed) / 2
    # Halving first cannot overflow, but would round subnormal entries twice.
    return np.where(np.isfinite(halved_last), halved_last, G / 2 - transposed / 2)


def _require_small(n: int) -> None:
    if n > MOST_UNKNOWNS:
        raise ValueError(
            f"The oracle takes at most {MOST_UNKNOWNS} unknowns, not {n}. Use step(...).error_bound instead."
        )


def _shaped(bounds: Array, shape: tuple[int, ...]) -> Bound:
    """One bound for each member of a batch, or a plain number if there is no batch."""
    return bounds.reshape(shape) if shape else float(bounds.item())
