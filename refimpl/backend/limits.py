"""Where each way of computing a small Cayley transform stops being accurate. All backends' kernels share these.

The cheapest way is elimination without pivoting. A stiffer matrix, one with a larger ‖hG‖, needs pivoting and
*polishing*: Newton-Schulz steps that square the defect RᵀR − I. Past that, a kernel leaves the matrix undone.

numba builds these numbers into its machine code, so delete its cache, the ``__pycache__`` folders, after a change.
"""

from refimpl._core.arrays import FLOAT32, FLOAT64

UNPIVOTED = {FLOAT64: 256.0, FLOAT32: 32.0}
"""I + hG may be inverted without pivoting while no row of hG has a larger squared norm.

Its symmetric part is I, so no pivot is below 1, and entries grow by about that squared norm. The limits keep the
loss to some hundreds of eps in float64 and some tens in float32, well inside the promised orthogonality.
"""

UNPIVOTED_SIZE = 64
"""The largest n for which those limits hold. In the worst case the loss grows like n, so past it they shrink."""

INVERTIBLE = 0.01
"""The largest eps·‖hG‖_F that a kernel takes on. It is about the error of the inverse, which polishing must remove."""

POLISHABLE_SQUARED_DEFECT = 0.005
"""For one triangle of the defect. The whole of it is then below 0.1 in norm, from where polishing converges fast."""

NEGLIGIBLE_DEFECT = 32
"""In eps. A smaller defect is about the rounding of a polishing step, which could not reduce it."""

MOST_POLISHING_STEPS = 8
"""Four squarings take a defect of 0.1 to 1e-16, so this limit only guards the loop."""
