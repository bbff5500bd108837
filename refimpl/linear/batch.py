"""One step on each game of a batch.

This file checks the inputs, groups the states by game, and bounds the error. The arithmetic is in
``batch_methods.py``.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, row_norms
from refimpl._core.scaling import rounded
from refimpl.backend import Backend, resolve
from refimpl.linear.batch_methods import Games, step_games
from refimpl.linear.forms import GENERAL, Form
from refimpl.linear.result import LENGTH_MARGIN, Step

Shape = tuple[int, ...]

_OTHER_ROUNDINGS = 8
"""Besides the n terms of its product, an entry of the residual passes through at most so many roundings."""


def step_batch(
    G: ArrayLike, c: ArrayLike | None, x: ArrayLike, eta: ArrayLike, *, backend: str | Backend | None = None
) -> Step:
    """:func:`refimpl.step` on many dense games F(x) = Gx + c at once.

    The leading axes of all four inputs broadcast. States that share a G and an η share one factorisation.

    Parameters
    ----------
    G : array_like of shape (..., n, n)
        Skew matrices. One that is skew only up to rounding is replaced by (G − Gᵀ)/2.
    c : array_like of shape (..., n), or None for zero
    x : array_like of shape (..., n)
    eta : array_like
        The step sizes η > 0.
    backend : str or Backend, optional
        By default, that of the arrays. "numba" has a kernel for games of up to 64 unknowns.

    Returns
    -------
    Step
        ``x`` and ``midpoint`` have the broadcast shape, and ``error_bound`` has one entry for each state.

    Examples
    --------
    >>> J = np.array([[0, 1], [-1, 0]])
    >>> step_batch([J, 2 * J], None, [1, 0], eta=1).x.round(12)
    array([[0.6, 0.8],
           [0. , 1. ]])
    """
    G = inputs.real_array(G, "G")
    x = inputs.real_array(x, "x")
    c = None if c is None else inputs.real_array(c, "c")
    h = inputs.step_sizes(eta) / 2
    dtype = inputs.result_dtype(G, c, x)
    backend = resolve(backend, G, c, x, eta)
    inputs.require_square(G.shape)

    # As in ``step``, the work and its check are in float64, and the result is rounded once.
    G = inputs.skew_part(backend.asarray(G)).astype(FLOAT64, copy=False)
    x = backend.asarray(x).astype(FLOAT64, copy=False)
    c = None if c is None else backend.asarray(c).astype(FLOAT64, copy=False)
    x_next, m = next_states(GENERAL, G, c, x, eta, backend)

    bounds = _error_bounds(G, c, x, h, x_next, dtype)
    error_bound = backend.xp.asarray(bounds) if bounds.ndim else float(bounds)
    return Step(rounded(x_next, dtype), rounded(m, dtype), error_bound, operator_calls=0, solver="direct")


def states_shape(form: Form, matrix: Shape, c: Shape | None, x: Shape, eta: Shape) -> Shape:
    """The shape of the next states, from the shapes of the inputs, which are checked."""
    n = form.unknowns(matrix)
    batches = {form.name: matrix[:-2], "eta": eta}
    for name, shape in (("c", c), ("x", x)):
        if shape is not None:
            require_length(shape, n, name)
            batches[name] = shape[:-1]
    return (*common_batch(batches), n)


def require_length(shape: Shape, length: int, name: str) -> None:
    if shape[-1:] != (length,):
        raise ValueError(f"{name} has shape {shape}, but the game needs shape (..., {length}).")


def common_batch(batches: dict[str, Shape]) -> Shape:
    """The broadcast of these batch shapes, which are given by name. A compiler's symbolic sizes stay symbolic."""
    common = [1] * max(map(len, batches.values()))
    for shape in batches.values():
        for axis, size in enumerate(shape, start=len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = size
            elif size not in (1, common[axis]):
                listed = ", ".join(f"{name} has {batch}" for name, batch in batches.items())
                raise ValueError(f"The batch shapes do not broadcast: {listed}.")
    return tuple(common)


def next_states(
    form: Form, matrix: Array, c: Array | None, x: Array, eta: ArrayLike, backend: Backend
) -> tuple[Array, Array]:
    """x⁺ and m, without the cost of an error bound, for real arrays that are in the backend's memory."""
    xp = backend.xp
    h = inputs.step_sizes(eta) / 2
    shape = states_shape(form, matrix.shape, None if c is None else c.shape, x.shape, h.shape)
    dtype = inputs.result_dtype(matrix, c, x)
    inputs.finite_peak(x, "x")
    if c is not None and inputs.finite_peak(c, "c") == 0:
        c = None
    if 0 in shape:
        return xp.empty(shape, dtype), xp.empty(shape, dtype)

    games_shape = common_batch({form.name: matrix.shape[:-2], "eta": h.shape})
    grouping = _Grouping(games_shape, shape)
    games = Games(
        form,
        matrices=_broadcast(matrix, games_shape + matrix.shape[-2:]).reshape(-1, *matrix.shape[-2:]),
        h=np.full(games_shape, h).reshape(-1),
        c=None if c is None else grouping.by_game(c.astype(dtype, copy=False)),
        x=grouping.by_game(x.astype(dtype, copy=False)),
    )
    try:
        x_next, m = step_games(games, backend)
    except ValueError:
        form.checked(matrix)  # This names the bad entry by its index in what the caller gave.
        raise
    return grouping.as_given(x_next), grouping.as_given(m)


def _broadcast(array: Array, shape: Shape) -> Array:
    # The call has a cost even when it changes nothing, and that counts in a small batch.
    return array if array.shape == shape else namespace(array).broadcast_to(array, shape)


class _Grouping:
    """Turns states of the broadcast shape into an array (games, states of one game, n), and back."""

    def __init__(self, games_shape: Shape, shape: Shape) -> None:
        padded = (1,) * (len(shape) - 1 - len(games_shape)) + games_shape
        game_axes = [axis for axis, size in enumerate(padded) if size != 1]
        other_axes = [axis for axis in range(len(shape)) if axis not in game_axes]
        self.order = game_axes + other_axes
        self.shape = shape
        self.games = math.prod(games_shape)

    def by_game(self, states: Array) -> Array:
        return _broadcast(states, self.shape).transpose(self.order).reshape(self.games, -1, self.shape[-1])

    def as_given(self, grouped: Array) -> Array:
        unflattened = grouped.reshape([self.shape[axis] for axis in self.order])
        back = [self.order.index(axis) for axis in range(len(self.order))]
        return namespace(grouped).ascontiguousarray(unflattened.transpose(back))


def _norms(rows: Array) -> Array:
    if not rows.size:
        return np.zeros(rows.shape[:-1])
    return row_norms(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1])


def _error_bounds(G: Array, c: Array | None, x: Array, h: Array, x_next: Array, dtype: np.dtype) -> Array:
    """Twice the residual of m = (x + x⁺)/2, since ‖(I + hG)⁻¹‖₂ ≤ 1, plus what rounding can have hidden of it."""
    xp = namespace(G)
    n = x.shape[-1]
    h = xp.asarray(h)[..., None]
    with np.errstate(all="ignore"):
        hG = h[..., None] * G
        hc = xp.zeros(n) if c is None else h * c
        m = x / 2 + x_next / 2
        residual = x - hc - m - (hG @ m[..., None])[..., 0]

        x_norm = _norms(x)
        hc_norm = _norms(hc)
        x_next_norm = _norms(x_next)
        stiffness = _norms(hG.reshape(*hG.shape[:-2], n * n))
        terms = x_norm + hc_norm + (1 + stiffness) * _norms(m)
        bounds = 2 * (_norms(residual) + (n + _OTHER_ROUNDINGS) * EPS[FLOAT64] * terms) + EPS[dtype] * x_next_norm
        # Where that overflows or is huge, the triangle inequality is left: ‖exact x⁺‖ ≤ ‖x‖ + η‖c‖.
        bounds = np.fmin(bounds, LENGTH_MARGIN * (x_next_norm + x_norm + 2 * hc_norm))
    underflow = n * (n + _OTHER_ROUNDINGS) * float(np.finfo(dtype).smallest_subnormal)
    return bounds + underflow
