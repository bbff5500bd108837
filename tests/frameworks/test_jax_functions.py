"""cayley, step and bilinear_step on JAX's arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import G3, J, distance, orthogonality, skew

import numerics.jax as ours
import refimpl


def textbook_cayley(G, eta):
    identity = jnp.eye(G.shape[-1])
    return 2 * jnp.linalg.inv(identity + eta[..., None, None] / 2 * G) - identity


def textbook_step(G, c, x, eta):
    hc = eta[..., None] / 2 * c
    return (textbook_cayley(G, eta) @ (x - hc)[..., None])[..., 0] - hc


def textbook_bilinear_step(A, a, b, u, v, eta):
    G = jnp.block([[jnp.zeros((1, 1)), A], [-A.T, jnp.zeros((2, 2))]])
    return jnp.split(textbook_step(G, jnp.concatenate([a, -b]), jnp.concatenate([u, v]), eta), [1])


def loss(z, cayley=ours.cayley, step=ours.step, bilinear_step=ours.bilinear_step):
    M = z[:9].reshape(3, 3)
    G = M - M.T
    c = z[9:12]
    x = z[12:15]
    etas = jnp.exp(z[15]) * jnp.array([0.01, 5])
    u, v = bilinear_step(M[:1, :2], c[:1], c[1:], x[:1], x[1:], etas[1])
    return jnp.sin(cayley(G, etas)).sum() + jnp.cos(step(G, c, x, etas)).sum() + (u * v).sum()


@pytest.fixture(scope="module")
def point_and_hessian():
    z = np.random.default_rng(0).standard_normal(16)
    with jax.enable_x64(True):
        hessian = jax.jit(jax.hessian(lambda z: loss(z, textbook_cayley, textbook_step, textbook_bilinear_step)))
        return z, np.asarray(hessian(z))


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_every_nesting_of_the_modes_gives_the_hessian(point_and_hessian, outer, inner):
    z, expected = point_and_hessian
    with jax.enable_x64(True):
        assert distance(jax.jit(outer(inner(loss)))(z), expected) < 1e-10


def test_jit_and_vmap_give_the_cores_values():
    G = np.array([[skew(3, 2 * i + j) for j in range(2)] for i in range(4)], np.float32)
    etas = np.array([0.1, 1, 1e3, 1e9, 1e30], np.float32)
    x = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
    R = jax.jit(jax.vmap(ours.cayley, (None, 0)))(G, etas)
    assert R.dtype == np.float32
    assert distance(R, refimpl.cayley(G, etas[:, None, None])) < 1e-4
    x_next = jax.vmap(ours.step, (None, None, 0, 0))(G, None, x, etas)
    assert distance(x_next, refimpl.step_batch(G, None, x[:, None, None], etas[:, None, None]).x) < 1e-4
    assert orthogonality(np.asarray(ours.cayley(G3, 1e300))) < 1e-6


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    G = jnp.asarray(skew(5), dtype)
    assert (ours.cayley(G, 1e6) == ours.cayley(G.astype(jnp.float32), 1e6).astype(dtype)).all()
    assert ours.step(G, None, G[0], 0.1).dtype == dtype


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ours.cayley(abs(J), 1), ValueError, "not skew"),
        (lambda: jax.grad(lambda G: ours.cayley(G, 1).sum())(abs(J)), ValueError, "not skew"),
        (lambda: ours.cayley(J * 1j, 1), TypeError, "complex"),
        (lambda: ours.step(J, None, np.array([np.nan, 0]), 1), ValueError, "x is not finite"),
        (lambda: jax.jit(lambda G: ours.cayley(G, -1))(J), ValueError, "eta must be positive"),
        (lambda: jax.jit(ours.step)(J, None, np.ones(3), 1), ValueError, r"x has shape \(3,\)"),
    ],
)
def test_bad_input_gets_the_cores_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_under_jit_only_the_bad_games_are_nan():
    G = np.array([J, abs(J), J, J * np.nan, J])
    etas = np.array([1, 1, -1, 1, 1.0])
    R = np.asarray(jax.jit(ours.cayley)(G, etas))
    x_next = np.asarray(jax.jit(ours.step)(G, None, np.array([1.0, 0]), etas))
    for result in (R[:, :, 0], x_next):
        assert np.isnan(result[1:4]).all()
        assert distance(result[[0, 4]], [[0.6, 0.8]] * 2) < 1e-6
