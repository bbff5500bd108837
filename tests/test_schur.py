import numpy as np
import pytest
from helpers import FORMS, G3, J, build, distance, eps, orthogonality, skew
from hypothesis import given
from hypothesis import strategies as st

from refimpl import skew_schur
from refimpl._core.arrays import to_host
from refimpl.testing.games import SPECTRA, bilinear_game, orthogonal, random_game, skew_game
from refimpl.testing.strategies import games


def assert_schur_form(form, known):
    Q, omega, T = (to_host(part).astype(float) for part in (form.Q, form.omega, form.T))
    allowed = 30 * np.sqrt(len(Q)) * eps(known.G)
    assert form.Q.dtype == form.omega.dtype == known.G.dtype
    assert orthogonality(Q) <= allowed
    assert np.linalg.norm(Q @ T @ Q.T - known.G, 2) <= allowed * known.norm
    assert abs(omega - known.omega).max(initial=0) <= allowed * known.norm
    assert (np.diff(omega, append=0) <= 0).all()


@given(games(max_size=24), st.sampled_from(FORMS))
def test_it_finds_the_planted_planes(backend, known, form):
    assert_schur_form(skew_schur(build(known, form=form, backend=backend), backend=backend), known)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [*SPECTRA, "zero"])
@pytest.mark.parametrize("size", [200, 211, (130, 130), (100, 170), (170, 100)])
def test_large_games(backend, size, kind, dtype):
    known = random_game(size, kind, np.random.default_rng(1)).scaled(1, dtype)
    assert_schur_form(skew_schur(known.game(), backend=backend), known)


@pytest.mark.parametrize("gap", [0, 1e-14, 1e-9, 1e-7, 2e-7, 1e-5])
def test_clusters_and_small_frequencies_beside_large_ones(backend, gap):
    rng = np.random.default_rng(2)
    large = np.linspace(1, 0.3, 30)
    omega = np.sort([*large, *(large - gap), *np.linspace(0.29, 0.03, 30), *np.logspace(-2, -16, 15)])[::-1]
    for known in (
        skew_game(omega, orthogonal(211, rng)),
        bilinear_game(omega, orthogonal(120, rng), orthogonal(105, rng)),
    ):
        assert_schur_form(skew_schur(known.game(), backend=backend), known)


def test_blocks_do_not_slip_beside_a_zero(backend):
    expected = np.zeros((3, 3))
    expected[:2, :2] = np.sqrt(14) * J
    assert distance(skew_schur(G3, backend=backend).T, expected) < 1e-14


def test_zeros_in_the_subdiagonal(backend):
    G = np.diag([1.0, 1, 0], -1)
    assert distance(skew_schur(G - G.T, backend=backend).omega, [np.sqrt(2), 0]) < 1e-15


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_frequencies_scale(backend, scale):
    G = skew(120)
    assert distance(skew_schur(G * scale, backend=backend).omega / scale, skew_schur(G).omega) < 1e-13
