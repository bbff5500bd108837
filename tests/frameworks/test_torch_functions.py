"""cayley, step, bilinear_step and Cayley on tensors."""

import io

import numpy as np
import pytest
import torch
from helpers import G3, J, distance, orthogonality, size
from torch.func import grad, hessian, jacfwd, jacrev, vmap
from torch.nn.utils.parametrize import register_parametrization

import numerics.torch as ours
from numerics import adapters
from numerics.torch import operators, sharing
from refimpl import derivatives
from refimpl.backend import NUMPY


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype)


def skew(M):
    return M - M.mT


def textbook_cayley(G, eta):
    hG = torch.as_tensor(eta)[..., None, None] / 2 * G
    identity = torch.eye(G.shape[-1], dtype=G.dtype)
    return 2 * torch.linalg.inv(identity + hG) - identity


def textbook_step(G, c, x, eta):
    hc = torch.as_tensor(eta)[..., None] / 2 * c
    return (textbook_cayley(G, eta) @ (x - hc)[..., None])[..., 0] - hc


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["numba", "numpy"])
def either_backend(request, monkeypatch):
    assert adapters.backend_for(np.zeros(1)).name == "numba"
    if request.param == "numpy":
        monkeypatch.setattr(adapters, "backend_for", lambda *_: NUMPY)


CASES = {
    "cayley": (lambda M, eta: ours.cayley(skew(M), eta.exp()), [(2, 3, 3), (2, 1)]),
    "step": (lambda M, c, x, eta: ours.step(skew(M), c, x, eta.exp()), [(2, 3, 3), (3,), (2, 1, 3), (2,)]),
    "shared": (lambda M, c, x, eta: ours.step(skew(M), c, x, eta.exp()), [(2, 2), (3, 2), (3, 2), ()]),
    "players": (lambda *all: ours.bilinear_step(*all[:5], all[5].exp()), [(2, 1, 2), (1,), (2, 2), (2, 1), (2,), ()]),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes_match_differences_to_second_order(name):
    function, shapes = CASES[name]
    inputs = [random(*shape).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_every_nesting_of_the_modes_gives_the_hessian(outer, inner):
    def loss(cayley, step, z):
        G = skew(z[:9].reshape(3, 3))
        eta = z[15].exp()
        return cayley(G, eta).sin().sum() + step(G, z[9:12], z[12:15], eta).cos().sum()

    for z in (random(16), random(16) / 10):
        expected = hessian(lambda z: loss(textbook_cayley, textbook_step, z))(z)
        torch.testing.assert_close(outer(inner(lambda z: loss(ours.cayley, ours.step, z)))(z), expected)


@pytest.mark.parametrize("n", [1, 2, 7, 9, 18, 65])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_gradient_is_the_cores_at_every_step_size(either_backend, n, dtype):
    etas = torch.logspace(-3, 6, 19, dtype=torch.float64)
    G = (skew(random(19, n, n, dtype=dtype)) / (8 * n) ** 0.5).requires_grad_()
    W = random(19, n, n, dtype=dtype)
    (gradient,) = torch.autograd.grad(ours.cayley(G, etas), G, W)
    expected = derivatives.cayley_vjp(G.detach().double().numpy(), etas.numpy(), W.numpy()).G
    assert torch.equal(gradient, -gradient.mT)
    for found, exact in zip(gradient, expected, strict=True):
        assert distance(found, exact) <= (3e-4 if dtype == torch.float32 else 1e-8) * size(exact)


def test_vmap_lines_up_inputs_of_any_rank():
    G = skew(random(4, 2, 3, 3))
    eta = random(5).exp()
    c, x = random(2, 3, 5)
    torch.testing.assert_close(vmap(ours.cayley, (None, 0))(G, eta), textbook_cayley(G, eta[:, None, None]))
    torch.testing.assert_close(vmap(ours.cayley, (1, None))(G, 2.0), textbook_cayley(G, 2.0).transpose(0, 1))
    mapped = vmap(ours.step, (None, 1, 1, 0))(G, c, x, eta)
    torch.testing.assert_close(mapped, textbook_step(G, c.T[:, None, None], x.T[:, None, None], eta[:, None, None]))
    each = vmap(grad(lambda G: ours.cayley(G, 0.5)[..., 0, 1].sum()))(G)
    torch.testing.assert_close(each, grad(lambda G: textbook_cayley(skew(G) / 2, 0.5)[..., 0, 1].sum())(G))


def test_compile_takes_the_whole_graph_with_changing_sizes_and_step_sizes():
    def loss(M, x, eta):
        u, v = ours.bilinear_step(M, x, None, x, x, eta)
        return ours.cayley(skew(M), eta).sin().sum() + (ours.step(skew(M), None, x, eta) * u * v).sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=True)
    for batch, eta in [(4, 0.3), (5, 0.7), (6, 1.9)]:
        inputs = (random(batch, 3, 3).requires_grad_(), random(batch, 3).requires_grad_())
        found, expected = (torch.autograd.grad(each(*inputs, eta), inputs) for each in (compiled, loss))
        torch.testing.assert_close(found, expected)


def test_compile_takes_forward_mode():
    def both(eta):
        G = torch.tensor([[0.0, 1], [-1, 0]])
        return ours.cayley(G, eta)[1, 0] + ours.step(G, None, -G[1], eta)[1]

    slope = torch.compile(jacfwd(both), fullgraph=True, backend="aot_eager")(torch.tensor(1.0))
    assert slope.item() == pytest.approx(2 * 0.48)


def test_the_operators_describe_their_results_rightly():
    G = skew(random(3, 3))
    eta = random(2).exp()
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(operators.cayley, (G.mT, eta), test_utils=checks)
    torch.library.opcheck(operators.cayley_gradient, (G, eta, ours.cayley(G, eta), random(2, 3, 3)), test_utils=checks)
    torch.library.opcheck(operators.step, (G, None, random(4, 1, 3), eta, "G", True), test_utils=checks)
    torch.library.opcheck(operators.skew_outer_products, tuple(random(2, 4, 1, 3)), test_utils=checks)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    G = skew(random(4, 5, 5)).to(dtype).requires_grad_()
    x = random(5).to(dtype)
    assert torch.equal(ours.cayley(G, 1e6), ours.cayley(G.float(), 1e6).to(dtype))
    assert torch.equal(ours.step(G, x, x, 0.1), ours.step(G.float(), x.float(), x.float(), 0.1).to(dtype))
    assert torch.autograd.grad(ours.cayley(G, 1.0)[0, 0, 1], G)[0].dtype == dtype


def test_precision_follows_the_cores_rule():
    G = torch.tensor(J, dtype=torch.float32)
    assert ours.cayley(G, torch.tensor(1.0, dtype=torch.float64)).dtype == torch.float32
    assert ours.cayley(G.long(), 1).dtype == ours.step(G, None, random(2), 1).dtype == torch.float64
    assert orthogonality(ours.cayley(torch.tensor(G3).float(), 1e300).numpy()) < 1e-6
    assert ours.cayley(torch.empty(0, 3, 3), 1).shape == (0, 3, 3)
    with torch.autocast("cpu"):
        slope = jacfwd(ours.cayley, 1)(G, torch.tensor(1.0))
    assert slope[1, 0].item() == pytest.approx(0.48, rel=1e-6)


def test_memory_is_shared():
    G = random(2, 2).requires_grad_()
    assert sharing.as_tensor(sharing.as_array(G)).data_ptr() == G.data_ptr()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda G: ours.cayley(G.abs(), 1), ValueError, "not skew"),
        (lambda G: ours.cayley(G / 0, 1), ValueError, "not finite"),
        (lambda G: ours.cayley(G, -1), ValueError, "eta must be positive"),
        (lambda G: ours.cayley(G[0], 1), ValueError, "must be square"),
        (lambda G: ours.cayley(G * 1j, 1), TypeError, "complex"),
        (lambda G: ours.cayley(G.to_sparse(), 1), TypeError, "sparse"),
        (lambda G: ours.step(G, None, G[0] / 0, 1), ValueError, "x is not finite"),
        (lambda G: ours.step(G, None, G[0].to("meta"), 1), ValueError, "one device"),
        (lambda G: ours.bilinear_step(G, None, G[0, :1], G[0], G[0], 1), ValueError, r"b has shape \(1,\)"),
        (lambda G: vmap(lambda x: ours.step(G, None, x, 1))(G[0]), ValueError, r"x has shape \(\)"),
    ],
)
def test_bad_input_gets_the_cores_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.tensor(J))


def test_an_infinite_cotangent_spoils_only_its_own_game(either_backend):
    G = skew(random(3, 2, 2)).requires_grad_()
    for result in (ours.cayley(G, 1.0), ours.step(G, None, random(2), 1.0)):
        cotangent = torch.ones_like(result)
        cotangent[1] = torch.inf
        assert torch.autograd.grad(result, G, cotangent)[0].isfinite().all(dim=(1, 2)).tolist() == [True, False, True]


@pytest.mark.parametrize("shape", [(4, 4), (5, 2), (2, 5), (1, 3)])
def test_the_parametrisation_trains_and_stays_orthogonal(shape):
    def layer():
        return register_parametrization(torch.nn.Linear(*shape[::-1], bias=False), "weight", ours.Cayley())

    trained = layer()
    target = trained.weight.detach() + 0.2 * torch.randn(shape)
    U, _, Vt = torch.linalg.svd(target, full_matrices=False)
    optimizer = torch.optim.SGD(trained.parameters(), 0.2)
    for _ in range(100):
        optimizer.zero_grad()
        (trained.weight - target).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(trained.weight, U @ Vt, atol=1e-4, rtol=0)

    file = io.BytesIO()
    torch.save(trained.state_dict(), file)
    file.seek(0)
    other = layer()
    other.load_state_dict(torch.load(file))
    assert torch.equal(other.weight, trained.weight)
    other.weight = -U @ Vt
    torch.testing.assert_close(other.weight, -U @ Vt)
