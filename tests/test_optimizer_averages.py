"""Averages, and schedules of the step size."""

import numpy as np
import pytest
from fields import affine, dirac
from helpers import J, distance, size

from refimpl import Midpoint, baselines
from refimpl._core.arrays import to_host


@pytest.mark.parametrize(
    ("average", "weights"),
    [
        ("auto", [1, 2, 3]),
        (np.float32(0.5), [1, 2, 4]),
        ("uniform", [1, 1, 1]),
        ("step", [1, 2, 3]),
        (0.5, [1, 2, 4]),
        ("recent", [1, 9, 45]),
    ],
)
def test_averages(backend, average, weights):
    optimizer, points = Midpoint(1, average=average, backend=backend), [np.array([1.0, 0])]
    for optimizer.eta in (1, 2, 3):
        points.append(to_host(optimizer.step(points[-1], *affine(J, np.zeros(2), backend))))
    midpoints = np.add(points[1:], points[:-1]) / 2
    assert distance(optimizer.average, np.average(midpoints, axis=0, weights=weights)) < 1e-14


def test_the_default_average_meets_its_bound_while_the_step_size_changes():
    optimizer = Midpoint(1)
    x = np.array([1.0, 0])
    etas = np.tile([0.01, 0.01, 0.01, 30], 25)
    for optimizer.eta in etas:
        x = optimizer.step(x, *affine(J, np.zeros(2), "numpy"))
    assert distance(J @ optimizer.average, ([1, 0] - x) / etas.sum()) < 1e-14


@pytest.mark.parametrize("eta", [0.5, 10, 1e6])
def test_with_restarts_the_default_average_keeps_up_with_x(eta):
    optimizer = Midpoint(eta, restart=True)
    x = np.zeros(2)
    for _ in range(100):
        x = optimizer.step(x, *affine(J, -J @ [1, 2], "numpy"))
        assert distance(optimizer.average, [1, 2]) <= 2 * distance(x, [1, 2]) + 1e-14


def test_with_restarts_the_default_average_removes_the_noise_of_minibatches():
    rng = np.random.default_rng(0)
    optimizer = Midpoint(2, restart=True)
    x = np.full(10, 100.0)
    for _ in range(300):
        x = optimizer.step(x, *affine(np.eye(10), rng.standard_normal(10), "numpy"))
    assert size(optimizer.average) < size(x) / 5


METHODS = {
    "midpoint": (Midpoint, {}),
    "restart": (lambda eta: Midpoint(eta, restart=True), {}),
    "newton": (lambda eta: Midpoint(eta, newton=True), {}),
    "uncontrolled": (lambda eta: Midpoint(eta, control=False), {}),
    "cross": (Midpoint, {"cross": lambda x: np.ones((*x.shape[:-1], 1, 1))}),
    "factor": (Midpoint, {"factor": lambda x: np.ones((*x.shape[:-1], 1, 2)), "outputs": np.sin}),
    "network": (lambda eta: Midpoint(eta, truncate=2), {"outputs": np.sin}),
    "descent": (baselines.DescentAscent, {}),
    "alternating": (lambda eta: baselines.Alternating(eta, 1), {}),
    "extragradient": (baselines.Extragradient, {}),
    "optimistic": (baselines.Optimistic, {}),
    "adam": (lambda eta: baselines.Adam(eta, (0, 0)), {}),
    "extra_adam": (lambda eta: baselines.ExtraAdam(eta, (0, 0)), {}),
}


@pytest.mark.parametrize(("make", "model"), METHODS.values(), ids=list(METHODS))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_step_size_of_zero_gives_a_step_of_length_zero(make, model, dtype):
    start = np.array([1, 0.5], dtype)
    plain = make(0.3)
    expected = plain.step(start, dirac, **model)

    optimizer = make(0)
    x = optimizer.step(start, dirac, **model)
    assert x is not start
    assert x.tolist() == optimizer.average.tolist() == start.tolist()
    assert (optimizer.last.eta, optimizer.last.rejections, optimizer.steps) == (0, 0, 1)
    for optimizer.eta in (0.3, 0):
        x = optimizer.step(x, dirac, **model)
        assert distance(x, expected) < 1e-6
        assert distance(optimizer.average, plain.average) < 1e-6

    stack = make([0, 0.3]).step(np.stack([start, start]), dirac, **model)
    assert stack[0].tolist() == start.tolist()
    assert distance(stack[1], expected) < 1e-6
