"""Hypothesis strategies for games whose answer is known. Only this module needs Hypothesis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from refimpl.testing.games import SPECTRA, KnownGame, bilinear_game, frequencies, orthogonal, skew_game

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "The strategies need Hypothesis. Install it with: pip install 'cayley-midpoint[testing]'", name=error.name
    ) from error

_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def decades(low: float, high: float) -> st.SearchStrategy[float]:
    """Numbers from 10^low to 10^high, evenly in the exponent. Use it for step sizes and scales."""
    return st.integers(round(100 * low), round(100 * high)).map(lambda exponent: 10 ** (exponent / 100))


def spectra(count: int) -> st.SearchStrategy[np.ndarray]:
    """Frequencies up to 1, in descending order: spread, graded, repeated, partly zero or all zero."""
    named = st.builds(frequencies, st.sampled_from([*SPECTRA, "zero"]), st.just(count), _generators)
    free = st.lists(st.just(0.0) | st.just(1.0) | decades(-12, 0), min_size=count, max_size=count)
    return named | free.map(lambda omega: np.sort(omega)[::-1])


def bases(n: int) -> st.SearchStrategy[np.ndarray]:
    """Orthogonal matrices: dense ones, and permutations, which leave exact zeros in G."""
    dense = _generators.map(lambda rng: orthogonal(n, rng))
    return dense | st.permutations(range(n)).map(lambda order: np.eye(n)[order])


def vectors(n: int, dtype: DTypeLike = np.float64) -> st.SearchStrategy[np.ndarray]:
    """States or offsets with entries of about 1: random ones, unit vectors and zero."""
    dense = _generators.map(lambda rng: rng.standard_normal(n))
    # The last row of this matrix is zero.
    unit_or_zero = st.integers(0, n).map(lambda i: np.eye(n + 1, n)[i])
    return (dense | unit_or_zero).map(lambda x: x.astype(dtype))


@st.composite
def games(
    draw: st.DrawFn,
    *,
    max_size: int = 12,
    two_players: bool | None = None,
    dtypes: Sequence[DTypeLike] = (np.float64, np.float32),
    max_scale: float = 1e6,
) -> KnownGame:
    """Games with up to ``max_size`` unknowns. The spectrum and the basis are drawn, and G is built from them."""
    if two_players is None:
        two_players = draw(st.booleans())
    if two_players:
        p = draw(st.integers(1, max(max_size - 1, 1)))
        q = draw(st.integers(1, max(max_size - p, 1)))
        known = bilinear_game(draw(spectra(min(p, q))), draw(bases(p)), draw(bases(q)))
    else:
        n = draw(st.integers(1, max_size))
        known = skew_game(draw(spectra(n // 2)), draw(bases(n)))
    reach = float(np.log10(max_scale))
    scale = draw(st.just(1.0) | decades(-reach, reach))
    dtype = draw(st.sampled_from(dtypes))
    return known.scaled(scale, np.dtype(dtype))
