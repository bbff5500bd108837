"""The kit with PyTorch's and JAX's arrays. ``tox -e ports`` runs this file, and it fails where they are missing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from refimpl import testing

# JAX compiles anew for each shape.
ONE_SIZE = {"sizes": 4, "eta_range": (0, 10)}


def torch_cayley(G, eta):
    work = G.to(torch.promote_types(G.dtype, torch.float32))
    identity = torch.eye(G.shape[-1], dtype=work.dtype)
    return torch.linalg.solve(identity + eta / 2 * work, identity - eta / 2 * work).to(G.dtype)


@jax.jit
def jax_cayley(G, eta):
    work = G.astype(jnp.promote_types(G.dtype, jnp.float32))
    identity = jnp.eye(G.shape[-1], dtype=work.dtype)
    return jnp.linalg.solve(identity + eta / 2 * work, identity - eta / 2 * work).astype(G.dtype)


LIBRARIES = [
    pytest.param("torch", torch, torch.Tensor, torch_cayley, id="torch"),
    pytest.param("jax", jnp, jax.Array, jax_cayley, id="jax"),
]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("array", "module", "array_type", "cayley"), LIBRARIES)
def test_the_candidate_gets_its_librarys_arrays(array, module, array_type, cayley, dtype):
    dtype = getattr(module, dtype)

    def candidate(Q):
        assert isinstance(Q, array_type)
        assert Q.dtype == dtype
        return cayley(Q, -1.0)

    assert testing.assert_cayley_map(candidate, array=array, dtype=dtype, **ONE_SIZE).eta == -1
    report = testing.check_cayley(lambda G, eta: cayley(G, 2 * eta), array=array, dtype=dtype, **ONE_SIZE)
    assert report.mistakes == ("doubled_step",)
    namespace = {"candidate": cayley}
    exec(report.smallest_failure, namespace)
    assert namespace["result"].dtype == dtype
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(("array", "module", "array_type", "cayley"), LIBRARIES)
def test_complex_batches(array, module, array_type, cayley):
    testing.assert_unitary_cayley(cayley, array=array, dtype=module.complex64, batched=True, **ONE_SIZE)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("array", "cayley"), [("torch", torch_cayley), ("jax", jax_cayley)])
def test_a_forward_function_is_differentiated(array, cayley, batched):
    testing.assert_cayley_gradients(cayley, array=array, batched=batched, **ONE_SIZE)


def test_gradients_in_torch():
    def by_vjp(G, eta, cotangent):
        return torch.func.vjp(torch_cayley, G, eta)[1](cotangent)

    def cut_off(G, eta):
        return torch_cayley(G, eta.detach())

    testing.assert_cayley_gradients(by_vjp, array="torch", dtype=torch.bfloat16, **ONE_SIZE)
    report = testing.check_cayley_gradients(cut_off, array="torch", **ONE_SIZE)
    assert report.diagnosis == "The gradient in eta is wrong: it is zero."


def test_results_may_need_gradients_and_changed_tensors_are_noticed():
    weight = torch.ones((), requires_grad=True)
    testing.assert_cayley(lambda G, eta: weight * torch_cayley(G, eta), array="torch", **ONE_SIZE)
    report = testing.check_cayley(lambda G, eta: torch_cayley(G.mul_(2), eta / 2), array="torch", **ONE_SIZE)
    assert report.mistakes == ("mutated_input",)


@pytest.mark.parametrize(
    ("convert", "cayley"),
    [
        (lambda G: torch.tensor(G, dtype=torch.bfloat16, requires_grad=True), torch_cayley),
        (lambda G: jnp.array(G, jnp.bfloat16), jax_cayley),
    ],
)
def test_verify_takes_their_arrays(convert, cayley):
    half = np.random.default_rng(0).standard_normal((3, 8, 8)) / 8
    G = convert(half - half.mT)
    assert testing.assert_verify_cayley(G, 1.0, cayley(G, 1.0)).dtype == "bfloat16"
    assert testing.verify_cayley(G, 1.0, cayley(G, -1.0)).mistakes == ("reversed_sign",)
