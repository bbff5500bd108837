r"""Exact derivatives of the step and of the Cayley transform, by implicit differentiation.

With :math:`K = (I + hG)^{-1}`, the midpoint :math:`m = K(x - hc)` and :math:`x^+ = 2m - x`,

.. math:: dm = K (dx - h\,(dG\,m + dc) - dh\,F(m)), \qquad dR = -2 K (h\,dG + dh\,G) K.

G moves within the skew matrices. So only the skew part of a ``dG`` counts, and a gradient in G is skew.
"""

from typing import Any, NamedTuple

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.linear.cayley import cayley
from refimpl.linear.step import Stepper, step


class StepGradient(NamedTuple):
    """Gradients of ⟨cotangent, x⁺⟩. For two players, ``matrix`` is in A, and c = [a; −b].

    ``matrix`` is dense for a dense game, has the pattern of a sparse one, and is None for an operator.
    """

    matrix: Any
    c: Array
    x: Array
    eta: float


class CayleyGradient(NamedTuple):
    G: Array
    eta: Array


def step_jvp(
    game: Game, x: Any, eta: float, *, dmatrix: Any = None, dc: Any = None, dx: Any = None, deta: float = 0.0,
    **options: Any,
) -> Array:  # fmt: skip
    """The change of ``step(game, x, eta).x`` along the tangents given. ``dmatrix`` is dG, or dA."""
    backend, x, m, F = _linearize(game, x, eta, options)
    h, r = inputs.step_size(eta) / 2, -(float(deta) / 2) * F
    dx = 0 if dx is None else _like(dx, x, "dx", backend)
    if dc is not None:
        r = r - h * backend.asarray(inputs.vector(dc, game.n, "dc"))
    if dmatrix is not None:
        dmatrix = backend.asarray(dmatrix if hasattr(dmatrix, "tocsr") else inputs.real_array(dmatrix, "dmatrix"))
        if dmatrix.shape != game.matrix.shape:
            raise ValueError(f"dmatrix has shape {dmatrix.shape}, but the game's matrix has {game.matrix.shape}.")
        r = r - h * (Game.bilinear(dmatrix) if game.players else Game((dmatrix - dmatrix.T) / 2)).field(m)
    dm = Stepper(game.homogeneous(), eta, **options)((r + dx).astype(m.dtype)).midpoint
    return (2 * dm - dx).astype(m.dtype)


def step_vjp(game: Game, x: Any, eta: float, cotangent: Any, **options: Any) -> StepGradient:
    """The gradients of ⟨cotangent, ``step(game, x, eta).x``⟩, summed over a stack where they are shared."""
    backend, x, m, F = _linearize(game, x, eta, options)
    h, cotangent = inputs.step_size(eta) / 2, _like(cotangent, x, "cotangent", backend).astype(m.dtype)
    # Kᵀ is the K of −G.
    w = 2 * Stepper(game.homogeneous(-1), eta, **options)(cotangent).midpoint
    left, right = (-h * w).reshape(-1, game.n), m.reshape(-1, game.n)
    rows, columns = (slice(game.players[0]), slice(game.players[0], None)) if game.players else (slice(None),) * 2
    half, operator = 1 if game.players else 0.5, game.operator(backend)
    matrix = None
    if operator.sparse:
        matrix = operator.original.astype(m.dtype).tocoo(copy=True)
        i, j = matrix.row + (rows.start or 0), matrix.col + (columns.start or 0)
        matrix.data[:] = half * (left[:, i] * right[:, j] - right[:, i] * left[:, j]).sum(axis=0)
    elif not operator.matrix_free:
        matrix = half * (left[:, rows].T @ right[:, columns] - right[:, rows].T @ left[:, columns])
    return StepGradient(matrix, left.sum(axis=0), w - cotangent, float((w * F).sum()) / -2)


def _linearize(game: Game, x: Any, eta: float, options: dict[str, Any]) -> tuple[Backend, Array, Array, Array]:
    """The midpoint m and F(m). That is also (x − m)/h, which loses less once the step is stiff."""
    require_game(game)
    x, h = inputs.states(x, game.n), inputs.step_size(eta) / 2
    backend = options["backend"] = resolve(options.get("backend"), game, x)
    x = backend.asarray(x)
    m = step(game, x, eta, **options).midpoint
    stiff = h * game.size.unit * game.size.bound > 1
    return backend, x, m, (x - m) / h if stiff else backend.asarray(game.field(m))


def _like(value: Any, model: Array, name: str, backend: Backend) -> Array:
    array = backend.asarray(inputs.real_array(value, name))
    if array.shape != model.shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs shape {model.shape}.")
    inputs.finite_peak(array, name)
    return array


def cayley_jvp(G: Any, eta: Any, *, dG: Any = None, deta: Any = 0.0, backend: str | Backend | None = None) -> Array:
    """The change of ``cayley(G, eta)`` along the tangents given."""
    backend, G, h, K, GK = _resolvent(G, eta, backend)
    change = backend.asarray(inputs.real_array(deta, "deta"))[..., None, None] / 2 * GK
    if dG is not None:
        dG = _like(dG, G, "dG", backend)
        change = change + h / 2 * (dG - dG.swapaxes(-1, -2)) @ K
    return (-2 * K @ change).astype(G.dtype)


def cayley_vjp(G: Any, eta: Any, cotangent: Any, *, backend: str | Backend | None = None) -> CayleyGradient:
    """The gradients of ⟨cotangent, ``cayley(G, eta)``⟩, in the shapes of G and eta."""
    backend, G, h, K, GK = _resolvent(G, eta, backend)
    pulled = K.swapaxes(-1, -2) @ _like(cotangent, K, "cotangent", backend)
    in_G, in_eta = -h * pulled @ K.swapaxes(-1, -2), -(pulled * GK).sum(axis=(-2, -1))
    in_G = _summed_to(in_G - in_G.swapaxes(-1, -2), G.shape)
    return CayleyGradient(in_G.astype(G.dtype), _summed_to(in_eta, h.shape[:-2]))


def _resolvent(G: Any, eta: Any, backend: str | Backend | None) -> tuple[Backend, Array, Array, Array, Array]:
    """G, h, K and GK, the last three in float64."""
    backend = resolve(backend, G)
    xp, G = backend.xp, backend.asarray(inputs.real_array(G, "G"))
    inputs.require_square(G.shape)
    skew, identity = inputs.skew_part(G).astype(FLOAT64), xp.eye(G.shape[-1])
    K = (cayley(skew, eta, backend=backend) + identity) / 2
    h = xp.asarray(inputs.step_sizes(eta) / 2)[..., None, None]
    stiff = h * abs(skew).max(axis=(-2, -1), keepdims=True) > 1
    with np.errstate(all="ignore"):
        return backend, G, h, K, xp.where(stiff, (identity - K) / h, skew @ K)


def _summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    padded = (1,) * (array.ndim - len(shape)) + shape
    return array.sum(axis=tuple(i for i, size in enumerate(padded) if size == 1)).reshape(shape)
