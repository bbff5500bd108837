"""The baselines, and Adam's scaling wherever it is used."""

import numpy as np
import pytest
from fields import affine, dirac
from helpers import J, distance, size

from refimpl import Midpoint, NonFiniteError, baselines
from refimpl._core.arrays import to_host


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (baselines.DescentAscent, [[1, 0.1], [0.99, 0.2]]),
        (lambda eta, **options: baselines.Alternating(eta, 1, **options), [[1, 0.1], [0.99, 0.199]]),
        (baselines.Extragradient, [[0.99, 0.1], [0.9701, 0.198]]),
        (baselines.Optimistic, [[1, 0.1], [0.98, 0.2]]),
        # With these decays the second move is −0.1·(2/3·0.1)/√(2/3·0.01) in u, and 0.1 in v.
        (
            lambda eta, **options: baselines.Adam(eta, (0.5, 0.5), **options),
            [[1, 0.1], [1 - 0.1 * (2 / 3) ** 0.5, 0.2]],
        ),
        (lambda eta, **options: baselines.ExtraAdam(eta, (0.5, 0.5), **options), [[1 - 0.1 * (2 / 3) ** 0.5, 0.1]]),
    ],
)
def test_baselines_known_answers(backend, make, expected):
    optimizer, x = make(0.1, backend=backend), [1, 0]
    for point in expected:
        x = optimizer.step(x, *affine(J, np.zeros(2), backend))
        assert distance(x, point) < 1e-7


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fused_updates_equal_numpys(backend, dtype):
    start = np.random.default_rng(0).standard_normal((3, 9000)).astype(dtype)
    for make in (
        lambda **o: baselines.ExtraAdam([0.1, 0.2, 0.3], **o),
        lambda **o: Midpoint(0.01, metric="adam", truncate=1, **o),
    ):
        results = []
        for optimizer in (make(backend=backend), make()):
            x = optimizer.step(optimizer.step(start, lambda x: x + 5, lambda x, v: v), lambda x: x + 5, lambda x, v: v)
            results.append(np.stack([to_host(x), to_host(optimizer.average)]))
        assert results[0].dtype == dtype
        assert distance(*results) <= 100 * np.finfo(dtype).eps * size(start)


def test_the_adam_metric_is_the_root_of_the_mean_square_with_its_bias_removed(backend):
    """With J = 0 the step is −ηF/M. For decay ½, v is F₁², then (F₁² + 2F₂²)/3, then (F₁² + 2F₂² + 4F₃²)/7."""
    optimizer = Midpoint(0.1, metric="adam", decay=0.5, backend=backend)
    for F, root in [([3, 1e-8], [3, 1e-8]), ([6, 1e-8], [27**0.5, 1e-8]), ([-1, 1e-8], [(85 / 7) ** 0.5, 1e-8])]:
        x = optimizer.step(np.zeros(2), *affine(np.zeros((2, 2)), np.array(F), backend))
        assert distance(x, -0.1 * np.array(F) / (np.array(root) + 1e-8)) < 1e-15


def test_the_adam_metric_enters_the_implicit_solve(backend):
    """At (1, 4), F = (4, −1) and M = diag(4, 1). So Δ = −2·[[4, 1], [−1, 1]]⁻¹F = (−2, 0)."""
    x = Midpoint(2, metric="adam", backend=backend).step([1, 4], *affine(J, np.zeros(2), backend))
    assert distance(x, [-1, 4]) < 1e-7


def test_adam_follows_the_algorithm_as_published(backend):
    optimizer = baselines.Adam(0.1, backend=backend)
    x = expected = np.array([1.0, 0.5])
    m = v = 0
    for t in range(1, 20):
        g = dirac(expected)
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g**2
        expected = expected - 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        x = optimizer.step(x, dirac)
        assert distance(x, expected) < 1e-12


@pytest.mark.parametrize(
    "make", [baselines.Adam, baselines.ExtraAdam, lambda *a, **o: Midpoint(*a, metric="adam", **o)]
)
@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 1e21), (np.float64, 1e160)])
def test_a_field_whose_square_overflows_raises_at_once_and_leaves_the_state(backend, make, dtype, huge):
    optimizer = make(0.1, backend=backend)
    x = optimizer.step(np.ones((2, 2), dtype), dirac)
    before = optimizer.state()
    with pytest.raises(NonFiniteError, match="square of the field") as caught:
        optimizer.step(x, lambda x: np.array([[1, 1], [huge, 1]], dtype))
    assert caught.value.rows == [1]
    np.testing.assert_equal(optimizer.state(), before)
