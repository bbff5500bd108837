"""Exact derivatives of the step and of the Cayley transform, by implicit differentiation.

With K = (I + hG)⁻¹, the midpoint is m = K(x − hc), the step is x⁺ = 2m − x, and the transform is R = 2K − I. So

    dm = K(dx − h(dG m + dc) − dh F(m)),        dR = −2K(h dG + dh G)K.

A JVP (Jacobian-vector product) is the change of the result along given *tangents* of the inputs. A VJP is the
gradient of ⟨cotangent, result⟩ in each input. G moves within the skew matrices. So only the skew part of a
``dG`` counts, and a gradient in G is skew.
"""

from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, is_sparse
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, MatrixLike, require_game
from refimpl.games.operator import Operator, TwoPlayerOperator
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
        """Kv is the midpoint of a step from v with c = 0, and Kᵀ is the K of −G."""
        game = self.game.homogeneous(-1 if transposed else 1)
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
    **options: Unpack[StepOptions],
) -> Array:
    """The change of ``step(game, x, eta).x`` along the tangents given.

    Parameters
    ----------
    game, x, eta, **options
        As for :func:`refimpl.step`.
    dmatrix, dc, dx, deta : optional
        The tangents, in the shapes of the game's matrix (G, or A for two players), of c, of x and of η.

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
    if dmatrix is not None:
        right_side = right_side - at.h * _tangent_game(game, dmatrix, at.backend).field(at.m)
    dm = at.times_K(right_side)
    return (2 * dm - x_tangent).astype(at.m.dtype)


def _tangent_game(game: Game, dmatrix: Any, backend: Backend) -> Game:
    """The game whose G is dG."""
    if is_sparse(dmatrix):
        inputs.finite_array(dmatrix.tocsr().data, "dmatrix")
    else:
        dmatrix = inputs.finite_array(dmatrix, "dmatrix")
    shape = game.players or (game.n, game.n)
    if dmatrix.shape != shape:
        raise ValueError(f"dmatrix has shape {dmatrix.shape}, but the game's matrix has {shape}.")
    dmatrix = backend.asarray(dmatrix)
    return Game.bilinear(dmatrix) if game.players else Game((dmatrix - dmatrix.T) / 2)


def step_vjp(
    game: Game, x: ArrayLike, eta: float, cotangent: ArrayLike, **options: Unpack[StepOptions]
) -> StepGradient:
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
    rows = w.reshape(-1, game.n)
    return StepGradient(
        matrix=_matrix_gradient(game.operator(at.backend), -at.h * rows, at.m.reshape(-1, game.n)),
        c=-at.h * rows.sum(axis=0),
        x=w - cotangent,
        eta=float((w * at.F).sum()) / -2,
    )


def _matrix_gradient(operator: Operator, left: Array, right: Array) -> Any:
    """The gradient of Σₖ left[k]·G right[k] in the stored matrix."""
    # Each stored entry stands in G twice: as itself, and negated in the mirror image.
    if isinstance(operator, TwoPlayerOperator):
        rows, columns, share = operator.u, operator.v, 1.0
    else:
        rows, columns, share = slice(None), slice(None), 0.5  # Both are stored, and share the gradient.
    concatenate = operator.xp.concatenate
    row_factors = concatenate([left[:, rows], right[:, rows]])
    row_factors[: len(left)] *= share
    row_factors[len(left) :] *= -share
    return operator.matrix.outer_products(row_factors, concatenate([right[:, columns], left[:, columns]]))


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
