"""The autograd adapter: keyword arguments, and losses whose minibatch changes."""

import numpy as np
import pytest
from helpers import J, distance

from refimpl import Game, Midpoint, oracle

autograd = pytest.importorskip("autograd", reason="the adapter is optional")
autodiff = pytest.importorskip("numerics.autodiff")


@pytest.mark.parametrize("name", ["G", "c", "x", "eta"])
def test_any_argument_of_step_may_be_a_keyword(name):
    arguments = {"G": J, "c": np.array([1.0, 2]), "x": np.array([3.0, -1]), "eta": 0.5}

    def first_entry(scale):
        return autodiff.step(**arguments | {name: scale * arguments[name]})[0]

    expected = (first_entry(1 + 1e-6) - first_entry(1 - 1e-6)) / 2e-6
    assert autograd.grad(first_entry)(1.0) == pytest.approx(expected, rel=1e-7)
    assert autograd.deriv(first_entry)(1.0) == pytest.approx(expected, rel=1e-7)


def test_the_arguments_of_cayley_may_be_keywords():
    assert autograd.grad(lambda eta: autodiff.cayley(G=J, eta=eta)[1, 0])(1.0) == pytest.approx(0.48)


@pytest.mark.parametrize("x", [np.zeros(2), np.ones(2)])
def test_the_product_follows_the_minibatch_at_the_same_x(x):
    minibatch = [1.0]
    game = autodiff.Losses(lambda u, v: minibatch[0] * u[0] * v[0], first=1)
    for minibatch[0] in (1.0, -3.0):
        assert game.jvp(x, np.array([1.0, 2])).tolist() == [2 * minibatch[0], -minibatch[0]]


def test_a_step_traces_the_loss_once_for_all_its_products():
    A = np.random.default_rng(0).standard_normal((8, 8))
    calls = []

    def loss(u, v):
        calls.append(None)
        return u @ A @ v

    game = autodiff.Losses(loss, first=8)
    optimizer = Midpoint(1)
    x = optimizer.step(np.ones(16), game.field, game.jvp)
    assert distance(x, oracle.step(Game.bilinear(A), np.ones(16), 1).x) < 1e-13
    assert len(calls) == optimizer.last.field_calls + 1 < optimizer.last.operator_calls
