"""The core's calls with their derivatives, by the formulas of ``refimpl/linear/rules.py``.

Only forward rules are given. They are linear in the tangents, and JAX transposes them for reverse mode. Each is
compiled as a whole, since outside ``jit`` JAX would otherwise compile its operations one by one.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from numerics.jax import callbacks
from refimpl.linear.forms import Form
from refimpl.linear.rules import CayleyRules, StepRules

_FULL_PRECISION = "highest"
"""By default, a GPU rounds the factors of a float32 product to 11 bits."""

_LARGEST_TINY = 8
"""Up to this size, XLA's batched matrix product spends more on each matrix than the arithmetic is worth."""


class _CayleyRules(CayleyRules):
    def product(self, A: jax.Array, B: jax.Array) -> jax.Array:
        n = A.shape[-1]
        if n > _LARGEST_TINY:
            return A @ B
        # XLA fuses this sum of outer products into one loop.
        return sum((A[..., :, k, None] * B[..., None, k, :] for k in range(1, n)), A[..., :, :1] * B[..., :1, :])


@jax.custom_jvp
def cayley(G: jax.Array, eta: jax.Array) -> jax.Array:
    """R."""
    return callbacks.cayley(G, eta)


@partial(cayley.defjvp, symbolic_zeros=True)
def _cayley_jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    G, eta = primals
    R = cayley(G, eta)
    dG, deta = _given(tangents, R)
    if dG is None and deta is None:
        return R, jnp.zeros_like(R)
    return R, _cayley_tangent(G, eta, R, dG, deta)


@jax.jit
def _cayley_tangent(
    G: jax.Array, eta: jax.Array, R: jax.Array, dG: jax.Array | None, deta: jax.Array | None
) -> jax.Array:
    with jax.default_matmul_precision(_FULL_PRECISION):
        return _CayleyRules(G, eta.astype(R.dtype), R, jnp.eye(R.shape[-1], dtype=R.dtype), jnp).jvp(dG, deta)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def step(form: Form, matrix: jax.Array, c: jax.Array | None, x: jax.Array, eta: jax.Array) -> tuple[jax.Array, ...]:
    """x⁺ and m."""
    return callbacks.step(form, matrix, c, x, eta)


@partial(step.defjvp, symbolic_zeros=True)
def _step_jvp(
    form: Form, primals: Sequence[jax.Array], tangents: Sequence[jax.Array | None]
) -> tuple[tuple[jax.Array, ...], tuple[jax.Array, ...]]:
    x_next, m = step(form, *primals)
    return (x_next, m), _step_tangents(form, primals, m, _given(tangents, m))


@partial(jax.jit, static_argnums=0)
def _step_tangents(
    form: Form, primals: Sequence[jax.Array], m: jax.Array, tangents: Sequence[jax.Array | None]
) -> tuple[jax.Array, ...]:
    matrix, c, x, eta = primals
    with jax.default_matmul_precision(_FULL_PRECISION):
        rules = StepRules(form, matrix, c, x, eta.astype(m.dtype), m, jnp, partial(_solve, form, eta))
        return rules.jvp(*tangents)


def _solve(form: Form, eta: jax.Array, matrix: jax.Array, rows: jax.Array) -> jax.Array:
    """K times each row. JAX cannot see into a callback, so it is told that this one inverts I + hG."""

    def system(rows: jax.Array) -> jax.Array:
        return rows + eta.astype(rows.dtype)[..., None] / 2 * form.apply(matrix, rows, jnp)

    def solve(_: object, rows: jax.Array) -> jax.Array:
        return callbacks.traced_step(form, matrix, None, rows, eta)[1]

    def solve_transposed(_: object, rows: jax.Array) -> jax.Array:
        # Kᵀ is the K of −G.
        return callbacks.traced_step(form, -matrix, None, rows, eta)[1]

    return jax.lax.custom_linear_solve(system, rows, solve, solve_transposed)


def _given(tangents: Sequence[jax.Array | None], result: jax.Array) -> list[jax.Array | None]:
    """The tangents in the precision of the result, with None for each that is known to be zero."""
    absent = (SymbolicZero, type(None))
    return [None if isinstance(tangent, absent) else tangent.astype(result.dtype) for tangent in tangents]
