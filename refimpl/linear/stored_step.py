"""A step as a stored affine map, so that repeating it costs one product. Its error bound is worked out once."""

import math
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, peak, row_norms
from refimpl._core.scaling import SAFE_NORM
from refimpl.backend import Backend
from refimpl.games.matrix import BOUND_MARGIN, product_rounding
from refimpl.linear.result import Step
from refimpl.solvers.accurate import exact_bits, split_product, two_sum
from refimpl.solvers.closed_form import ClosedFormSteps
from refimpl.solvers.equation import Task
from refimpl.solvers.planes import Planes

_ALWAYS_STORED = 32
"""Up to this many unknowns, a whole inverse costs less than a plan."""

_LARGEST_STORED = 500
_STATES_PER_UNKNOWN = 4
"""Up to that many, where it takes 2 MB, storing has paid for itself after a few states for each unknown."""

_MILD_STIFFNESS = 100
"""A stored map must keep the norm of every state, which LU does only up to about this h‖G‖."""

_TRIVIAL_ERROR = 1.001
"""In a skew game, the exact K and the stored one both lie within 1/2 of I/2. So they are at most about 1 apart."""

_OUTER_ROUNDINGS = 5
"""Adding b, forming m + (m − x) and rounding to the result's precision change x⁺ by this many eps of ‖x‖ + ‖b‖."""


def can_store(task: Task) -> bool:
    operator = task.operator
    largest = max(_ALWAYS_STORED, min(_LARGEST_STORED, task.states / _STATES_PER_UNKNOWN))
    if operator.n > largest or operator.xp is not np or operator.storage == "matrix_free":
        return False
    return operator.is_skew or task.stiffness <= _MILD_STIFFNESS  # Only a skew game has planes.


class StoredStep:
    """The midpoint m = xK + b of a row x, and x⁺ = 2m − x with the error bound slope·‖x‖ + intercept.

    K is (I + hG)⁻¹ in float64. States are rows, so every matrix here is transposed.
    """

    def __init__(self, task: Task) -> None:
        operator = task.operator
        self.shape = (operator.n,)
        self.dtype = task.dtype
        self.solver = "direct" if task.stiffness <= _MILD_STIFFNESS else "schur"
        with np.errstate(all="ignore"):
            hG = np.multiply(operator.whole_dense().T, task.h, dtype=FLOAT64, order="C")
            K, b = _by_elimination(task, hG) if self.solver == "direct" else _by_planes(task)
            if operator.is_skew:
                K = _keeping_norms(K, operator.backend)
            self.K = np.ascontiguousarray(K)
            self.b = b
            self.slope = _slope(task, self.K, hG)
            self.intercept = 0.0 if b is None else _intercept(task, b, hG)

        self.largest_norm = SAFE_NORM[task.dtype]
        self.smallest_norm = 1 / self.largest_norm
        if b is not None and not self.intercept + norm(b) < self.largest_norm:
            self.largest_norm = 0.0  # No state is safe.

    def __call__(self, x: Any) -> Step | None:
        """The step from an unchecked state or stack, or None if that needs the general path."""
        if type(x) is not np.ndarray or x.dtype != self.dtype:
            return None
        if x.shape == self.shape:
            x_norm = norm(x)
            if not self.smallest_norm < x_norm < self.largest_norm:  # NaN and inf end here too.
                return None
            x_next, m = self._applied(x)
            return Step(x_next, m, self.slope * x_norm + self.intercept, 0, self.solver)

        if x.shape[-1:] != self.shape or not x.size:
            return None
        rows = x.reshape(-1, len(self.K))
        norms = row_norms(rows).reshape(x.shape[:-1])
        if not (self.smallest_norm < norms.min() and norms.max() < self.largest_norm):
            return None
        x_next, m = self._applied(rows)
        return Step(x_next.reshape(x.shape), m.reshape(x.shape), self.slope * norms + self.intercept, 0, self.solver)

    def _applied(self, x: Array) -> tuple[Array, Array]:
        m = x.dot(self.K)
        if self.b is not None:
            m += self.b
        # x⁺ = 2m − x, summed as m + (m − x) with one new array.
        x_next = m - x
        x_next += m
        if self.dtype is FLOAT32:
            return x_next.astype(FLOAT32), m.astype(FLOAT32)
        return x_next, m


def _by_elimination(task: Task, hG: Array) -> tuple[Array, Array | None]:
    """K, and b, which is the midpoint of a step from zero."""
    identity = np.eye(len(hG))
    K = task.operator.backend.lu(identity + hG.T)(identity)
    return K, None if task.c is None else (-task.eta / 2 * task.c) @ K


def _by_planes(task: Task) -> tuple[Array, Array | None]:
    planes = Planes(task.operator)
    _, K = ClosedFormSteps(planes, task.eta, 1, None)(np.eye(planes.n))
    if task.c is None:
        return K, None
    _, b = ClosedFormSteps(planes, task.eta, 1, task.c)(np.zeros((1, planes.n)))
    return K, b[0]


def _keeping_norms(K: Array, backend: Backend) -> Array:
    """K after a Newton-Schulz step on R = 2K − I, which leaves RᵀR − I at the rounding of K's own entries.

    The same defect of R recurs in every step, and would add up. A quarter of it is KᵀK − (K + Kᵀ)/2.
    """
    exact, rest = split_product(K.T, K, backend)
    # Subtracted in this order, the large terms cancel before anything is rounded.
    total, error = two_sum(K, K.T)
    defect = (exact - total / 2) + (rest - error / 2)
    return K - (2 * backend.matmul(K, defect) - defect)


def _inverse_norm(task: Task) -> float:
    """At least ‖(I + hG)⁻¹‖₂. As in any step, an error is at most its residual times this."""
    return 1 / (1 - task.h * task.operator.deficit)


def _outer_rounding(task: Task) -> float:
    return _OUTER_ROUNDINGS * EPS[task.dtype] * _inverse_norm(task)


def _slope(task: Task, K: Array, hG: Array) -> float:
    """The error of x⁺ for each unit of ‖x‖. It has twice that of m = xK, which is K's own and the product's."""
    K_norm = _absolute_norm(K)
    K_error = _inverse_norm(task) * _residual_norm(K, hG, K_norm * task.stiffness, task.operator.backend)
    if task.operator.is_skew:
        K_error = min(_TRIVIAL_ERROR, K_error)
    product_error = product_rounding(len(K), K_norm)
    return (2 * K_error + 2 * product_error + _outer_rounding(task)) * BOUND_MARGIN


def _intercept(task: Task, b: Array, hG: Array) -> float:
    """The error that b adds to x⁺. The exact b solves b(I + hG) = −hc."""
    assert task.c is not None
    hc = task.eta / 2 * task.c
    b_norm = norm(b)
    residual_norm = norm(hc + b + b @ hG)
    hidden_by_rounding = product_rounding(len(b), task.stiffness * b_norm) + 2 * EPS[FLOAT64] * (norm(hc) + b_norm)
    b_error = _inverse_norm(task) * (residual_norm + hidden_by_rounding)
    return (2 * b_error + _outer_rounding(task) * b_norm) * BOUND_MARGIN


def _absolute_norm(M: Array) -> float:
    """At least ‖|M|‖₂, which is at most the Frobenius norm, and at most √(‖M‖₁‖M‖∞)."""
    magnitudes = abs(M)
    return min(norm(M), math.sqrt(magnitudes.sum(axis=0).max() * magnitudes.sum(axis=1).max()))


def _residual_norm(K: Array, hG: Array, product_norm: float, backend: Backend) -> float:
    """At least ‖I − K(I + hG)‖₂ for the exact hG, given a bound on ‖|K|·|hG|‖₂."""
    n = len(K)
    exact, rest = split_product(K, hG, backend)
    computed = norm(np.eye(n) - K - exact - rest)
    # Each entry of the rest is a sum of 2n products, in each of which one factor has lost its leading bits.
    rest_norm = math.ldexp(2 * n * n * peak(K) * peak(hG), 1 - exact_bits(n))
    # Forming hG and the three differences rounds by less than an eps of these.
    terms = product_norm + 2 * math.sqrt(n) + computed + rest_norm
    return computed + product_rounding(n, rest_norm) + EPS[FLOAT64] * terms
