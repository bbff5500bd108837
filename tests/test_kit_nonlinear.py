"""The kit on nonlinear steps and on gradients."""

import candidates
import numpy as np
import pytest
from candidates import eye

import refimpl
from refimpl import derivatives, testing
from refimpl.testing.nonlinear import field, jacobian


def midpoint(**options):
    def step(G, c, B, x, eta):
        optimizer = refimpl.Midpoint(eta, control=False, rtol=1e-14 if x.dtype == float else 1e-6, **options)
        return optimizer.step(x, lambda x: field(G, c, B, x), lambda x, v: jacobian(G, B, x) @ v)

    return step


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nonlinear_steps(dtype):
    def with_jacobian(model):
        return lambda G, c, B, x, eta: x - eta * np.linalg.solve(eye(G) + eta / 2 * model(G, B, x), field(G, c, B, x))

    for step in (midpoint(), with_jacobian(jacobian)):
        testing.assert_linearly_implicit_step(step, dtype=dtype)
    testing.assert_nonlinear_step(midpoint(newton=True), dtype=dtype)
    assert testing.check_nonlinear_step(midpoint(), dtype=dtype).mistakes == ("other_step",)
    for step, found in [
        (midpoint(newton=True), "other_step"),
        (with_jacobian(lambda G, B, x: G), "partial_jacobian"),
        (with_jacobian(lambda G, B, x: 2 * jacobian(G, B, x)), "implicit_euler"),
    ]:
        assert testing.check_linearly_implicit_step(step, dtype=dtype).mistakes == (found,)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gradients(dtype):
    anp = pytest.importorskip("autograd.numpy", reason="autograd gives the candidate its gradients")
    from autograd import grad

    def of_step(G, c, x, eta, w):
        return grad(
            lambda G, c, x, eta: w @ anp.linalg.solve(eye(G) + eta / 2 * G, x - eta / 2 * G @ x - eta * c), (0, 1, 2, 3)
        )(G, c, x, eta)

    def of_cayley(G, eta, W):
        return grad(lambda G, eta: anp.sum(W * (2 * anp.linalg.inv(eye(G) + eta / 2 * G) - eye(G))), (0, 1))(G, eta)

    testing.assert_step_gradients(of_step, dtype=dtype)
    few = {"dtype": dtype, "sizes": (2, 6), "eta_range": (0.4, 3)}
    testing.assert_step_gradients(lambda *case: (None, None, of_step(*case)[2], None), **few)
    testing.assert_cayley_gradients(of_cayley, dtype=dtype)
    report = testing.check_cayley_gradients(lambda *case: (of_cayley(*case)[0].T, of_cayley(*case)[1]), **few)
    assert report.diagnosis == "The gradient in G is wrong: it is of reversed sign."
    assert testing.check_step_gradients(lambda *case: (*of_step(*case)[:3], 0.0), **few).mistakes == ("gradient_eta",)
    assert not testing.check_step_gradients(lambda *case: (None,) * 4, **few).passed


def iteration(atol=0.0, slope=lambda F, x, y: F((x + y) / 2)):
    def step(G, c, B, x, eta):
        y = x
        for _ in range(60):
            before = y
            y = x - eta * slope(lambda x: field(G, c, B, x), x, y)
            if not abs(y - before).max() > atol:
                break
        return y

    return step


@pytest.mark.parametrize(
    "options", [{"eta_range": (0, 1e-3)}, {"eta_range": (0, 1)}, {"eta_range": (0, 0.1), "sizes": 20}]
)
def test_a_fixed_point_solver_passes_within_its_range(options):
    testing.assert_nonlinear_step(iteration(), **options)


def test_what_is_wrong_with_a_fixed_point_solver_is_named():
    assert testing.check_nonlinear_step(iteration()).mistakes == ("unconverged",)
    assert testing.check_nonlinear_step(iteration(1e-8), eta_range=(0, 1)).mistakes == ("absolute_tolerance",)
    testing.assert_nonlinear_step(iteration(1e-8), eta_range=(0, 1), atol=1e-8)
    averaging = iteration(slope=lambda F, x, y: (F(x) + F(y)) / 2)
    assert testing.check_nonlinear_step(averaging, eta_range=(0, 1)).mistakes == ("trapezoidal",)


def test_the_gradient_in_a_shared_eta_may_be_summed_over_the_batch():
    def summed(factor):
        def gradients(*case):
            in_G, in_eta = candidates.cayley_gradients(*case)
            return in_G, factor * in_eta.sum()

        return gradients

    testing.assert_cayley_gradients(candidates.cayley_gradients, batched=True)
    testing.assert_cayley_gradients(summed(1), batched=True)
    assert testing.check_cayley_gradients(summed(2), batched=True).mistakes == ("gradient_eta",)


def test_the_librarys_own_gradients_pass():
    testing.assert_cayley_gradients(derivatives.cayley_vjp)
    testing.assert_step_gradients(lambda G, c, x, eta, w: derivatives.step_vjp(refimpl.Game(G, c), x, eta, w))
