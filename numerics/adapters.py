"""What the adapters for PyTorch and JAX share: the calls into the core, on NumPy or CuPy views of their arrays.

Their derivatives are shared too, in ``refimpl/linear/rules.py``.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import TypeAlias

import numpy as np

from refimpl._core.arrays import FLOAT32, Array, on_device, to_host
from refimpl._core.errors import ConvergenceError
from refimpl.backend import NUMPY, Backend, resolve
from refimpl.derivatives import cayley_vjp
from refimpl.linear.batch import common_batch, next_states, require_length, states_shape
from refimpl.linear.cayley import cayley
from refimpl.linear.forms import GENERAL, TWO_PLAYERS, Form
from refimpl.linear.rules import CayleyRules, summed_to

FORMS = {form.name: form for form in (GENERAL, TWO_PLAYERS)}

LINEAR_TERMS = ("a", "b", "c")
"""The inputs that may be None, for zero."""

CAYLEY_RANKS = (2, 0)
"""How many trailing axes of G and of η belong to one game. The axes before them are the batch."""

STEP_RANKS = (2, 1, 1, 0)
"""The same for the matrix, c, x and η."""

STIFF_GRADIENT = 256.0
"""K = (R + I)/2 cancels by a factor of h‖G‖. Past this, a float32 R would leave a gradient under five digits."""

_REFUSALS = (ValueError, ConvergenceError)
"""How the core answers bad values, and a result that overflows."""

_Part: TypeAlias = tuple[slice, ...]
"""A range along each axis of a batch."""


@cache
def host_backend(threads: int | None = None) -> Backend:
    """numba with at most so many threads where it is installed, and otherwise NumPy."""
    if not find_spec("numba"):
        return NUMPY
    from numerics.numba_backend import NumbaBackend

    backend = NumbaBackend()
    backend.threads = threads or backend.threads
    return backend


def backend_for(array: Array, threads: int | None = None) -> Backend:
    """CuPy on a GPU, and otherwise the fastest backend of the host."""
    return resolve("cupy") if on_device(array) else host_backend(threads)


def cayley_gradient(G: Array, eta: Array, R: Array, cotangent: Array, backend: Backend) -> Array:
    """The gradient of ⟨cotangent, R⟩ in G, by the backend's kernel where it has one."""
    xp = backend.xp
    n = R.shape[-1]
    stack = G
    etas = to_host(eta).astype(float)
    if etas.ndim:
        stack = xp.broadcast_to(G, R.shape)
        etas = np.broadcast_to(etas, R.shape[:-2])
    stack, transforms, cotangents = (array.reshape(-1, n, n) for array in (stack, R, cotangent))
    etas = etas.reshape(-1)

    # A cotangent may hold inf or NaN, as in loss scaling. Those must pass through in silence.
    with np.errstate(all="ignore"):
        gradient = backend.small_cayley_vjp(transforms, etas / 2, cotangents)
        if gradient is None:
            rules = CayleyRules(stack, xp.asarray(etas, R.dtype), transforms, xp.eye(n, dtype=R.dtype), xp)
            gradient = rules.vjp_in_G(cotangents)
        # The largest entry of a skew matrix is positive, and n times it bounds the norm.
        if R.dtype == FLOAT32 and R.size and etas.max() / 2 * n * float(G.max()) > STIFF_GRADIENT:
            _redo_stiff_gradients(stack, etas, cotangents, gradient, backend)
        return summed_to(gradient.reshape(R.shape), G.shape)


def _redo_stiff_gradients(G: Array, etas: Array, cotangents: Array, gradient: Array, backend: Backend) -> None:
    """Overwrite the gradients of the stiff matrices of a stack with the core's, which are worked out in float64."""
    xp = backend.xp
    # Singular values of a skew matrix come in pairs, so ‖G‖_F/√2 bounds ‖G‖₂.
    norms = to_host(xp.sqrt(xp.einsum("kij,kij->k", G, G) / 2))
    stiff = np.flatnonzero(etas / 2 * norms > STIFF_GRADIENT)
    if len(stiff) and xp.isfinite(cotangents[stiff]).all():
        own_etas = etas[stiff] if len(etas) > 1 else etas[0]
        gradient[stiff] = cayley_vjp(G[stiff], own_etas, cotangents[stiff], backend=backend).G


def skew_outer_products(left: Array, right: Array, backend: Backend) -> Array:
    """``GENERAL.gradient`` for a batch of matrices and rows of one shape, by the backend's kernel where it has one."""
    n = left.shape[-1]
    products = backend.skew_outer_products(left.reshape(-1, n), right.reshape(-1, n))
    if products is not None:
        return products.reshape(*left.shape, n)
    with np.errstate(all="ignore"):
        return GENERAL.gradient((*left.shape, n), left, right)


def cayley_or_nan(G: Array, eta: Array, backend: Backend) -> Array:
    """R, with NaN for each matrix on which the core would raise."""
    try:
        return cayley(G, eta, backend=backend)
    except _REFUSALS:
        batch = np.broadcast_shapes(G.shape[:-2], eta.shape)
    R = backend.xp.full(batch + G.shape[-2:], np.nan, G.dtype)

    def fill(part: _Part) -> None:
        R[part] = cayley(_part_of(G, part, 2), _part_of(eta, part, 0), backend=backend)

    _fill_halves(fill, tuple(slice(0, size) for size in batch))
    return R


def step_or_nan(
    form: Form, matrix: Array, c: Array | None, x: Array, eta: Array, backend: Backend
) -> tuple[Array, Array]:
    """x⁺ and m, with NaN for each state on which the core would raise."""
    try:
        return next_states(form, matrix, c, x, eta, backend)
    except _REFUSALS:
        shape = states_shape(form, matrix.shape, None if c is None else c.shape, x.shape, eta.shape)
    x_next = backend.xp.full(shape, np.nan, x.dtype)
    m = x_next.copy()

    def fill(part: _Part) -> None:
        offset = None if c is None else _part_of(c, part, 1)
        inputs = (_part_of(matrix, part, 2), offset, _part_of(x, part, 1), _part_of(eta, part, 0))
        x_next[part], m[part] = next_states(form, *inputs, backend)

    _fill_halves(fill, tuple(slice(0, size) for size in shape[:-1]))
    return x_next, m


def _fill_halves(fill: Callable[[_Part], None], part: _Part) -> None:
    """A part of a batch was refused. Try its two halves, and so on, until only the bad games are left out."""
    lengths = [axis.stop - axis.start for axis in part]
    if max(lengths, default=1) <= 1:
        return
    longest = lengths.index(max(lengths))
    whole = part[longest]
    middle = (whole.start + whole.stop) // 2
    for half in (slice(whole.start, middle), slice(middle, whole.stop)):
        piece = (*part[:longest], half, *part[longest + 1 :])
        try:
            fill(piece)
        except _REFUSALS:
            _fill_halves(fill, piece)


def _part_of(array: Array, part: _Part, rank: int) -> Array:
    """What an input contributes to this part of the batch. An axis that it broadcasts along stays whole."""
    batch = array.shape[: array.ndim - rank]
    own = part[len(part) - len(batch) :]
    return array[tuple(slice(None) if size == 1 else axis for size, axis in zip(batch, own, strict=True))]


def joined_players(
    xp: ModuleType, A: Array, a: Array | None, b: Array | None, u: Array, v: Array
) -> tuple[Array | None, Array]:
    """c = [a; −b] and x = [u; v], for the arrays of the framework ``xp``. None stands for zero."""
    TWO_PLAYERS.unknowns(tuple(A.shape))
    p, q = A.shape[-2:]
    for name, vector, length in (("a", a, p), ("b", b, q), ("u", u, p), ("v", v, q)):
        if vector is not None:
            require_length(tuple(vector.shape), length, name)

    def joined(names: str, first: Array, second: Array) -> Array:
        batch = common_batch({names[0]: tuple(first.shape[:-1]), names[1]: tuple(second.shape[:-1])})
        return xp.concatenate([xp.broadcast_to(first, (*batch, p)), xp.broadcast_to(second, (*batch, q))], axis=-1)

    x = joined("uv", u, v)
    if a is None and b is None:
        return None, x
    a = xp.zeros_like(u) if a is None else a
    b = xp.zeros_like(v) if b is None else b
    return joined("ab", a, -b), x
