"""Exact derivatives of the step and of the Cayley transform, by implicit differentiation.

With K = (I + hG)⁻¹, the midpoint is m = K(x − hc), the step is x⁺ = 2m − x, and the transform is R = 2K − I. So

    dm = K(dx − h(dG m + dc) − dh F(m)),        dR = −2K(h dG + dh G)K.

A JVP (Jacobian-vector product) is the change of the result along given *tangents* of the inputs. A VJP is the
gradient of ⟨cotangent, result⟩ in each input. A skew G moves within the skew matrices, so only the skew part of a
``dG`` counts, and a gradient in G is skew. Likewise P and Q stay symmetric. The J of a monotone game moves freely.
"""

from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, namespace
from refimpl.backend import Backend, resolve
from refimpl.games import structure
from refimpl.games.game import Game, MatrixLike, require_game
from refimpl.games.matrix import Matrix
from refimpl.games.monotone import QuadraticOperator
from refimpl.games.operator import Operator
from refimpl.linear.cayley import cayley
from refimpl.linear.rules import CayleyRules
from refimpl.linear.step import StepOptions, step


class StepGradient(NamedTuple):
    """Gradients of ⟨cotangent, x⁺⟩. For two players, ``matrix`` is in A, and c = [a; −b].

    ``matrix`` is dense for a dense game, has the pattern of a sparse one, and is None for an operator.
    """

    matrix: Any
    c: Array
    x: Array
    eta: float


class QuadraticStepGradient(NamedTuple):
    """The same for a quadratic game, with the gradients in ``P`` and ``Q`` in the form in which each was given."""

    matrix: Any
    c: Array
    x: Array
    eta: float
    P: Any
    Q: Any


class CayleyGradient(NamedTuple):
    """Gradients of ⟨cotangent, R⟩, in the shapes of G and of eta."""

    G: Array
    eta: Array


class _Linearisation:
    """A step, with what its derivatives share."""

    def __init__(self, game: Game, x: ArrayLike, eta: float, options: StepOptions) -> None:
        require_game(game)
        x = inputs.states(x, game.n)
        self.game = game
        self.eta = inputs.step_size(eta)
        self.h = self.eta / 2
        self.backend = resolve(options.get("backend"), game, x)
        self.options: StepOptions = {**options, "backend": self.backend}
        self.x = self.backend.asarray(x)
        self.m = step(game, self.x, self.eta, **self.options).midpoint
        # F(m) is also (x − m)/h, which cancels less than Gm + c once the step is stiff.
        if self.h * game.norm_bound > 1:
            self.F = (self.x - self.m) / self.h
        else:
            self.F = self.backend.asarray(game.field(self.m))

    def times_K(self, rows: Array, transposed: bool = False) -> Array:
        """Kv is the midpoint of a step from v with c = 0, and Kᵀ is the K of Gᵀ."""
        game = self.game.homogeneous(transposed)
        return step(game, rows.astype(self.m.dtype, copy=False), self.eta, **self.options).midpoint


def step_jvp(
    game: Game,
    x: ArrayLike,
    eta: float,
    *,
    dmatrix: MatrixLike | None = None,
    dc: ArrayLike | None = None,
    dx: ArrayLike | None = None,
    deta: float = 0.0,
    dP: MatrixLike | None = None,
    dQ: MatrixLike | None = None,
    **options: Unpack[StepOptions],
) -> Array:
    """The change of ``step(game, x, eta).x`` along the tangents given.

    Parameters
    ----------
    game, x, eta, **options
        As for :func:`refimpl.step`.
    dmatrix, dc, dx, deta : optional
        The tangents, in the shapes of the game's matrix (G, or A for two players), of c, of x and of η.
    dP, dQ : number, diagonal or matrix, optional
        For two players, the tangents of the regularisers.

    Returns
    -------
    array
        In the shape of x.

    Examples
    --------
    >>> step_jvp(Game([[0, 1], [-1, 0]]), [1, 0], 1, deta=1)
    array([-0.64,  0.48])
    """
    at = _Linearisation(game, x, eta, options)
    dh = inputs.finite_array(deta, "deta") / 2
    if dh.ndim:
        raise ValueError(f"deta must be a scalar, but has shape {dh.shape}.")
    x_tangent = 0 if dx is None else _shaped_like(at.x, dx, "dx", at.backend)

    right_side = x_tangent - float(dh) * at.F
    if dc is not None:
        right_side = right_side - at.h * at.backend.asarray(inputs.vector(dc, game.n, "dc"))
    if dmatrix is not None or dP is not None or dQ is not None:
        dG_m = _tangent_product(game.operator(at.backend), dmatrix, dP, dQ, at.m.reshape(-1, game.n))
        right_side = right_side - at.h * dG_m.reshape(at.m.shape)
    dm = at.times_K(right_side)
    return (2 * dm - x_tangent).astype(at.m.dtype)


def _tangent_product(operator: Operator, dmatrix: Any, dP: Any, dQ: Any, rows: Array) -> Array:
    """dG times each row."""
    backend = operator.backend
    rows = rows.astype(FLOAT64, copy=False)
    product = backend.xp.zeros_like(rows)

    def times(matrix: Matrix, part: Array) -> Array:
        out = backend.xp.empty((len(part), matrix.shape[0]))
        matrix.multiplier(backend)(backend.xp.ascontiguousarray(part), out, 1.0)
        return out

    u = slice(operator.p)
    v = slice(operator.p, None)
    if dmatrix is not None:
        tangent = structure.checked_matrix(dmatrix, "dmatrix")[0].on(backend).astype(FLOAT64)
        if tangent.shape != operator.matrix.shape:
            raise ValueError(f"dmatrix has shape {tangent.shape}, but the game's matrix has {operator.matrix.shape}.")
        if not operator.stores_G:
            product[:, u] = times(tangent, rows[:, v])
            product[:, v] = -times(tangent.transposed(), rows[:, u])
        elif operator.is_skew:
            product = (times(tangent, rows) - times(tangent.transposed(), rows)) / 2
        else:
            product = times(tangent, rows)

    for name, given, player, size in (("dP", dP, u, operator.p), ("dQ", dQ, v, operator.q)):
        if given is None:
            continue
        if operator.stores_G:
            raise ValueError(f"{name} needs a game of two players. Here, pass the whole tangent as dmatrix.")
        tangent = structure.checked_regulariser(given, name, size, FLOAT64)[0].on(backend).astype(FLOAT64)
        product[:, player] += times(tangent, rows[:, player])
    return product


def step_vjp(
    game: Game, x: ArrayLike, eta: float, cotangent: ArrayLike, **options: Unpack[StepOptions]
) -> StepGradient | QuadraticStepGradient:
    """The gradients of ⟨cotangent, ``step(game, x, eta).x``⟩.

    Parameters
    ----------
    game, x, eta, **options
        As for :func:`refimpl.step`.
    cotangent : array
        In the shape of x.

    Returns
    -------
    StepGradient
        ``matrix``, ``c``, ``x`` and ``eta``. Those that the states of a stack share are summed over it.
        For a quadratic game it is a ``QuadraticStepGradient``, which has ``P`` and ``Q`` too.

    Examples
    --------
    >>> step_vjp(Game([[0, 1], [-1, 0]]), [1, 0], 1, cotangent=[0, 1]).x
    array([0.8, 0.6])
    """
    at = _Linearisation(game, x, eta, options)
    cotangent = _shaped_like(at.x, cotangent, "cotangent", at.backend).astype(at.m.dtype, copy=False)
    # ⟨cotangent, dx⁺⟩ = ⟨w, dx − h(dG m + dc) − dh F⟩ − ⟨cotangent, dx⟩, with w = 2Kᵀ·cotangent.
    w = at.times_K(cotangent, transposed=True)
    w *= 2
    operator = game.operator(at.backend)
    left = -at.h * w.reshape(-1, game.n)
    right = at.m.reshape(-1, game.n)
    gradient = StepGradient(
        matrix=_matrix_gradient(operator, left, right),
        c=left.sum(axis=0),
        x=w - cotangent,
        eta=float((w * at.F).sum()) / -2,
    )
    if not isinstance(operator, QuadraticOperator):
        return gradient
    in_P = _paired_gradient(operator.P, left, right, operator.u, operator.u, (0.5, 0.5))
    in_Q = _paired_gradient(operator.Q, left, right, operator.v, operator.v, (0.5, 0.5))
    return QuadraticStepGradient(*gradient, in_P, in_Q)


def _matrix_gradient(operator: Operator, left: Array, right: Array) -> Any:
    """The gradient of Σₖ left[k]·G right[k] in the game's ``matrix``."""
    if not operator.stores_G:
        return _paired_gradient(operator.matrix, left, right, slice(operator.p), slice(operator.p, None), (1.0, -1.0))
    if operator.is_skew:
        return _paired_gradient(operator.matrix, left, right, slice(None), slice(None), (0.5, -0.5))
    return operator.matrix.outer_products(left, right)


def _paired_gradient(
    matrix: Matrix, left: Array, right: Array, rows: slice, columns: slice, weights: tuple[float, float]
) -> Any:
    """The same for a block whose entries stand in G twice: as themselves, and in the mirror image.

    The two places count with the two ``weights``. Those are halves where the mirror image is stored too.
    """
    concatenate = namespace(left).concatenate
    row_factors = concatenate([left[:, rows], right[:, rows]])
    row_factors[: len(left)] *= weights[0]
    row_factors[len(left) :] *= weights[1]
    return matrix.outer_products(row_factors, concatenate([right[:, columns], left[:, columns]]))


def _shaped_like(model: Array, value: ArrayLike, name: str, backend: Backend) -> Array:
    array = backend.asarray(inputs.finite_array(value, name))
    if array.shape != model.shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs shape {model.shape}.")
    return array


class _Transform:
    """A stack G as it was given, and the rules of its Cayley transform in float64."""

    def __init__(self, G: ArrayLike, eta: ArrayLike, backend: str | Backend | None) -> None:
        self.backend = resolve(backend, G)
        xp = self.backend.xp
        self.G = self.backend.asarray(inputs.real_array(G, "G"))
        inputs.require_square(self.G.shape)
        skew = inputs.skew_part(self.G).astype(FLOAT64)
        R = cayley(skew, eta, backend=self.backend)
        self.rules = CayleyRules(skew, xp.asarray(inputs.step_sizes(eta)), R, xp.eye(R.shape[-1]), xp)


def cayley_jvp(
    G: ArrayLike,
    eta: ArrayLike,
    *,
    dG: ArrayLike | None = None,
    deta: ArrayLike = 0.0,
    backend: str | Backend | None = None,
) -> Array:
    """The change of ``cayley(G, eta)`` along the tangents given.

    Parameters
    ----------
    G, eta, backend
        As for :func:`refimpl.cayley`.
    dG, deta : optional
        The tangents. ``dG`` has the shape of G, and ``deta`` broadcasts over the batch.

    Returns
    -------
    array
        In the shape of R.

    Examples
    --------
    >>> cayley_jvp([[0, 1], [-1, 0]], 1, deta=1)[:, 0]
    array([-0.64,  0.48])
    """
    at = _Transform(G, eta, backend)
    deta = at.backend.asarray(inputs.finite_array(deta, "deta"))
    inputs.batch_shape(at.rules.K.shape, deta.shape, "deta")
    if dG is not None:
        dG = _shaped_like(at.G, dG, "dG", at.backend)
    # η·max|G| may overflow, which still compares rightly.
    with np.errstate(over="ignore"):
        return at.rules.jvp(dG, deta).astype(at.G.dtype)


def cayley_vjp(
    G: ArrayLike, eta: ArrayLike, cotangent: ArrayLike, *, backend: str | Backend | None = None
) -> CayleyGradient:
    """The gradients of ⟨cotangent, ``cayley(G, eta)``⟩.

    Parameters
    ----------
    G, eta, backend
        As for :func:`refimpl.cayley`.
    cotangent : array
        In the shape of R.

    Returns
    -------
    CayleyGradient
        ``G`` and ``eta``, in the shapes of those inputs.

    Examples
    --------
    >>> round(float(cayley_vjp([[0, 1], [-1, 0]], 1, cotangent=[[0, 0], [1, 0]]).eta), 12)
    0.48
    """
    at = _Transform(G, eta, backend)
    cotangent = _shaped_like(at.rules.K, cotangent, "cotangent", at.backend)
    with np.errstate(over="ignore"):
        return CayleyGradient(at.rules.vjp_in_G(cotangent).astype(at.G.dtype), at.rules.vjp_in_eta(cotangent))
