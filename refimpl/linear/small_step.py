"""One step of a small game, in one call of a kernel.

The general path scales the state, makes a plan and judges each correction. On a small game that takes many times
as long as the solve. Here the backend solves and measures, and the same tests are made once, on plain numbers.
Whatever fails one of them is left to the general path.
"""

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array
from refimpl._core.scaling import SAFE_NORM
from refimpl.backend import Backend
from refimpl.games.matrix import product_rounding
from refimpl.games.small import SmallGame
from refimpl.linear.result import MOST_GROWTH, Step, step_error
from refimpl.solvers.conservation import allowed_defect
from refimpl.solvers.equation import midpoint_error, residual_noise

_EPS = EPS[FLOAT64]

_LONGEST_PRODUCT = 1e4
"""The most that h‖G‖·‖m‖ may be, in lengths of the state. The rounding of hGm then leaves twelve digits."""

_PRODUCTS = 2
"""The kernel computes one residual to refine the midpoint, and one to measure it."""


def small_step(game: SmallGame, x: Array, eta: float, dtype: np.dtype, backend: Backend) -> Step | None:
    """The step from one float64 state on the host, which may be NaN or inf, or None if it needs the general path."""
    G, c, c_norm, G_norm, deficit, is_skew = game
    h = eta / 2
    growth = h * deficit
    if growth > MOST_GROWTH:
        return None
    x_next, m, (x_norm, m_norm, residual_norm, defect) = backend.small_step(G, c, x, h)

    # Each test is written so that NaN fails it.
    hc_norm = h * c_norm
    r_norm = x_norm + hc_norm  # At least ‖x − hc‖.
    scale = max(m_norm, x_norm)
    largest = SAFE_NORM[dtype]
    if not (1 / largest < scale and r_norm < largest):
        return None
    product_norm = h * G_norm * m_norm
    if not product_norm <= _LONGEST_PRODUCT * scale:
        return None
    if not residual_norm <= residual_noise(r_norm, _EPS * product_norm):
        return None
    # The exact midpoint has m·(m − r) = −h·m·Gm, which is zero in a skew game and not positive in a monotone one.
    excess = abs(defect) if is_skew else defect - growth * m_norm**2
    if not excess <= allowed_defect(scale, m_norm, r_norm, _EPS):
        return None

    m_error = midpoint_error(residual_norm, r_norm, m_norm, product_rounding(len(x), product_norm), growth)
    x_next_norm = 2 * m_norm + x_norm  # At least ‖2m − x‖.
    bound = step_error(m_error, x_norm, hc_norm, x_next_norm, EPS[dtype])
    if dtype is FLOAT32:
        x_next = x_next.astype(dtype)
        m = m.astype(dtype)
    if backend.xp is not np:
        x_next = backend.asarray(x_next)
        m = backend.asarray(m)
    return Step(x_next, m, bound, _PRODUCTS, "direct")
