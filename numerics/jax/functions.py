"""``cayley``, ``step`` and ``bilinear_step`` on JAX's arrays."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from numerics import adapters
from numerics.jax import derivatives
from refimpl._core import inputs
from refimpl.linear.batch import states_shape
from refimpl.linear.forms import GENERAL, TWO_PLAYERS, Form

_joined_players = jax.jit(partial(adapters.joined_players, jnp))
"""Compiled as a whole, since JAX would otherwise compile its operations one by one."""


def cayley(G: ArrayLike, eta: ArrayLike) -> jax.Array:
    """:func:`refimpl.cayley` on JAX's arrays: R = (I + hG)⁻¹(I − hG), with h = η/2.

    Parameters
    ----------
    G : array of shape (..., n, n)
        Skew matrices. A gradient in G is skew too.
    eta : float or array
        The step size η > 0, which broadcasts against the batch dimensions.

    Returns
    -------
    array of shape (..., n, n)
        In the precision of G. Under ``jit`` or ``vmap``, a matrix for which the core would raise is NaN.

    Examples
    --------
    >>> J = jnp.array([[0.0, 1], [-1, 0]])
    >>> round(float(jax.grad(lambda eta: cayley(J, eta)[1, 0])(1.0)), 5)
    0.48
    """
    (G,), dtype = _working_arrays(G=G)
    eta = _step_sizes(eta)
    inputs.require_square(G.shape)
    inputs.batch_shape(G.shape, eta.shape)
    return derivatives.cayley(G, eta).astype(dtype)


def step(G: ArrayLike, c: ArrayLike | None, x: ArrayLike, eta: ArrayLike) -> jax.Array:
    """:func:`refimpl.step_batch` on JAX's arrays: one implicit midpoint step on each game F(x) = Gx + c.

    Parameters
    ----------
    G : array of shape (..., n, n)
        Skew matrices. A gradient in G is skew too.
    c : array of shape (..., n), or None for zero
    x : array of shape (..., n)
    eta : float or array
        The step size η > 0. The leading axes of all four inputs broadcast.

    Returns
    -------
    array of shape (..., n)
        The next states. Under ``jit`` or ``vmap``, one for which the core would raise is NaN.

    Examples
    --------
    >>> print(step(jnp.array([[0.0, 1], [-1, 0]]), None, jnp.array([1.0, 0]), eta=2))
    [0. 1.]
    """
    (G, c, x), dtype = _working_arrays(G=G, c=c, x=x)
    return _step(GENERAL, G, c, x, eta).astype(dtype)


def bilinear_step(
    A: ArrayLike, a: ArrayLike | None, b: ArrayLike | None, u: ArrayLike, v: ArrayLike, eta: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """:func:`step` for min over u, max over v of uᵀAv + aᵀu + bᵀv.

    Parameters
    ----------
    A : array of shape (..., p, q)
    a, b : arrays of shapes (..., p) and (..., q), or None for zero
    u, v : arrays of shapes (..., p) and (..., q)
    eta : float or array
        The step size η > 0. The leading axes of all six inputs broadcast.

    Returns
    -------
    u_next, v_next : array

    Examples
    --------
    >>> print(*bilinear_step(jnp.ones((1, 1)), None, None, jnp.ones(1), jnp.zeros(1), eta=2))
    [0.] [1.]
    """
    (A, a, b, u, v), dtype = _working_arrays(A=A, a=a, b=b, u=u, v=v)
    c, x = _joined_players(A, a, b, u, v)
    u_next, v_next = jnp.split(_step(TWO_PLAYERS, A, c, x, eta).astype(dtype), [A.shape[-2]], axis=-1)
    return u_next, v_next


def _step(form: Form, matrix: jax.Array, c: jax.Array | None, x: jax.Array, eta: ArrayLike) -> jax.Array:
    eta = _step_sizes(eta)
    # Shapes are known even under jit, so a wrong one always raises.
    states_shape(form, matrix.shape, None if c is None else c.shape, x.shape, eta.shape)
    return derivatives.step(form, matrix, c, x, eta)[0]


def _array(value: ArrayLike, name: str) -> jax.Array:
    """An array of floats. Integers become JAX's default float."""
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} is complex ({array.dtype}), but games are real.")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def _step_sizes(eta: ArrayLike) -> jax.Array:
    if isinstance(eta, int | float):
        # A number is checked as it is. Without x64 it must then fit into float32.
        limits = jnp.finfo(jnp.result_type(float))
        eta = np.clip(inputs.step_size(eta), float(limits.tiny), float(limits.max))
    etas = _array(eta, "eta")
    return etas.astype(jnp.promote_types(etas.dtype, jnp.float32))


def _working_arrays(**values: ArrayLike | None) -> tuple[list[jax.Array], np.dtype]:
    """The inputs in one precision, which is at least float32, and the dtype to which the result is rounded."""
    absent = [name for name in adapters.LINEAR_TERMS if values.get(name) is None]
    arrays = {name: _array(value, name) for name, value in values.items() if name not in absent}
    dtype = jnp.result_type(*arrays.values())
    working = jnp.promote_types(dtype, jnp.float32)
    return [arrays[name].astype(working) if name in arrays else None for name in values], dtype
