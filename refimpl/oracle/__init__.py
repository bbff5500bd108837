"""The certified step: rounded from the exact answer for the floats given, with a proved error bound.

Since ‖(I + hG)⁻¹‖₂ ≤ 1, the error of a midpoint is at most the norm of its residual. So any rough solver
may propose corrections, as long as the residual is kept exactly. None of the fast solvers is used here.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, norm, peak, row_norms, to_host
from refimpl._core.errors import ConvergenceError
from refimpl.backend import NUMPY
from refimpl.games.game import Game, require_game
from refimpl.oracle.exact import ROUNDOFF, Sum, exact_bits, leading_bits

MOST_UNKNOWNS = 8192
"""The oracle works on dense matrices, and keeps up to eight of them."""

# Inputs are scaled to about 1 and h‖G‖ < 2^300, so all underflows together stay far below this.
_UNDERFLOW = 2.0**-600
# Covers the rounding of the bound itself.
_MARGIN = 1 + 1e-6


@dataclass(frozen=True)
class CertifiedStep:
    """‖x − exact‖₂ ≤ ``error_bound``, which has one entry for each state of a stack."""

    x: np.ndarray
    error_bound: Any


@dataclass(frozen=True)
class CertifiedCayley:
    """‖R − exact‖ ≤ ``error_bound`` in the Frobenius norm, and so in the 2-norm and in each entry."""

    R: np.ndarray
    error_bound: Any


def step(game: Game, x: Any, eta: float) -> CertifiedStep:
    """The next state, within 4 eps of exact, relative to the larger of ‖x‖ and ‖x⁺‖.

    This is certain to succeed for η‖G‖₂ ≤ 1e13. Past that it certifies, or raises ``ConvergenceError``.
    """
    require_game(game)
    x, eta = to_host(inputs.states(x, game.n)), inputs.step_size(eta)
    if game.matrix_free:
        raise TypeError("The oracle needs the matrix's entries, not a LinearOperator. Pass it dense or sparse.")
    _require_small(game.n)
    rows, c = x.reshape(-1, game.n), None if game.offset is None else to_host(game.offset)
    following, bound = certify(game.toarray(), c, rows, eta, inputs.result_dtype(game, x))
    return CertifiedStep(following.reshape(x.shape), _shaped(bound, x.shape[:-1]))


def cayley(G: Any, eta: Any) -> CertifiedCayley:
    """The Cayley transform of each matrix of a stack (..., n, n). ``eta`` broadcasts over the batch."""
    G = to_host(inputs.real_array(G, "G"))
    inputs.require_square(G.shape)
    n, etas = G.shape[-1], inputs.step_sizes(eta)
    _require_small(n)
    batch = inputs.batch_shape(G.shape, etas.shape)
    G, etas = np.broadcast_to(inputs.skew_part(G), (*batch, n, n)), np.broadcast_to(etas, batch)
    R, bounds = np.empty(G.shape, G.dtype), np.empty(batch)
    for index in np.ndindex(batch):
        columns, bound = certify(G[index], None, np.eye(n), float(etas[index]), G.dtype)
        R[index], bounds[index] = columns.T, norm(bound) * _MARGIN
    return CertifiedCayley(R, _shaped(bounds, batch))


def _require_small(n: int) -> None:
    if n > MOST_UNKNOWNS:
        raise ValueError(
            f"The oracle takes at most {MOST_UNKNOWNS} unknowns, not {n}. Use step(...).error_bound instead."
        )


def _shaped(bounds: np.ndarray, shape: tuple[int, ...]) -> Any:
    return bounds.reshape(shape) if shape else float(bounds.item())


def certify(
    G: np.ndarray, c: np.ndarray | None, rows: np.ndarray, eta: float, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Scale by powers of two, refine, and round to ``dtype``."""
    if not len(rows):
        return rows.astype(dtype), np.empty(0)
    mantissa, h_exponent = math.frexp(eta)
    h_exponent -= 1
    G_exponent = math.frexp(peak(G))[1] if G.any() else -h_exponent
    if h_exponent + G_exponent > 280:
        raise _past_limit()
    with np.errstate(all="ignore"):
        largest = abs(rows).max(axis=1, keepdims=True).astype(FLOAT64)
        exponent = np.where(largest > 0, np.frexp(largest)[1], -5000)
        if c is not None:
            exponent = np.maximum(exponent, math.frexp(peak(c))[1] + h_exponent)
        x = np.ldexp(rows.astype(FLOAT64), -exponent)
        residual = Sum(x)
        if c is not None:
            residual.add_product(-mantissa, np.ldexp(c.astype(FLOAT64), h_exponent - exponent))
        h = math.ldexp(mantissa, h_exponent + G_exponent)
        following, bound = _refine(np.ldexp(G.astype(FLOAT64), -G_exponent), h, x, residual)
        result = np.ldexp(following, exponent).astype(dtype)
        if not np.isfinite(result).all():
            raise ConvergenceError(f"The result overflows {dtype}. Scale x and c down, or take a smaller step.")
        bound += row_norms(np.ldexp(result.astype(FLOAT64), -exponent) - following)
        return result, np.nextafter(np.ldexp(bound * _MARGIN, exponent[:, 0]), np.inf)


def _refine(G: np.ndarray, h: float, x: np.ndarray, residual: Sum) -> tuple[np.ndarray, np.ndarray]:
    """x⁺ = 2m − x and a bound on its error, for max|G| < 1. ``residual`` starts as x − hc, for m = 0."""
    n, bits = len(G), exact_bits(len(G))
    try:
        solve = NUMPY.lu(np.eye(n) + h * G)
    except np.linalg.LinAlgError:
        raise _past_limit() from None
    # G = Σ slices + tail. Products with the slices are exact, and the tail is too small to matter.
    slices: list[np.ndarray] = []
    tail, tail_error = G, h * n * norm(G) * 2 * ROUNDOFF
    while tail_error > ROUNDOFF / 2**14:
        slices.append(leading_bits(tail, -bits * len(slices), bits))
        tail = tail - slices[-1]
        tail_error = h * n * norm(tail) * 2 * ROUNDOFF

    following, x_norm, inexact = Sum(-x), row_norms(x), np.full(len(x), _UNDERFLOW)
    history = [math.inf] * 3
    while True:
        d = np.ascontiguousarray(solve(residual.value()))
        d = leading_bits(d, np.frexp(abs(d).max(axis=1, keepdims=True))[1], bits)
        following.add(2 * d)
        residual.add(-d)
        for part in (*slices, tail) if tail_error else slices:
            residual.add_product(-h, NUMPY.matmul(d, part.T))
        inexact += tail_error * row_norms(d)
        left = row_norms(residual.value())
        floor = row_norms(residual.doubt()) + inexact
        scale = np.maximum(x_norm, row_norms(following.value()))
        history.append(float(np.max(left / np.maximum(floor, scale * ROUNDOFF / 2**10))))
        if history[-1] <= 1 or not history[-1] < history[-4] / 2:
            break
    bound = 2 * (left + floor) + row_norms(following.doubt())
    if not (bound <= 3 * EPS[FLOAT64] * scale + 4 * _UNDERFLOW).all():
        raise _past_limit()
    return following.high, bound


def _past_limit() -> ConvergenceError:
    return ConvergenceError(
        "The oracle cannot certify this step, because η‖G‖ is past its limit of 1e13. Use a smaller eta, "
        "or step(...), which stays orthogonal at every step size."
    )
