"""Parts of the model that are known only by their products."""

from functools import partial

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, to_host
from refimpl.optim.evaluator import Product
from refimpl.optim.jacobian.interface import Multiply, Part
from refimpl.optim.start import Start


class GivenProduct(Part):
    """The user's ``jvp(x, v)`` or ``curvature(x, v)``.

    If it has a method ``linearize(x)``, that is called once for each solve, and returns v ↦ product(x, v).
    A product can so share the work that depends on x alone, with no cache that could go stale.
    """

    def __init__(self, start: Start, product: Product, name: str) -> None:
        self.calls = start.calls
        self.product = product
        self.name = f"{name}(x, v)"

    def at(self, point: Array) -> Multiply:
        calls = self.calls
        x = calls.point(point)
        product = self.product.linearize(x) if hasattr(self.product, "linearize") else partial(self.product, x)

        def multiply(v: Array) -> Array:
            return calls.rows(product(v.astype(calls.dtype, copy=False).reshape(calls.shape)), self.name)

        return multiply


class FiniteDifferences(Part):
    """The whole Jacobian, as Jv = (F(x + tv) − F(x − tv))/2t, with a length that is measured on the field."""

    def __init__(self, start: Start) -> None:
        self.start = start
        self.rounding = start.measure()

    def at(self, point: Array) -> Multiply:
        calls = self.start.calls

        def multiply(v: Array) -> Array:
            # The length was measured with every entry moving, so it holds for the entry that moves most.
            largest = to_host(abs(self.start.scaling.undo(v)).max(axis=1))
            t = calls.backend.column(self.rounding.length / np.where(largest > 0, largest, 1), FLOAT64)
            # The first value is copied, since the field may return the same buffer twice.
            ahead = calls.trial_field(point + t * v).astype(FLOAT64)
            behind = calls.trial_field(point - t * v)
            return (ahead - behind) / (2 * t)

        return multiply

    def error(self) -> np.ndarray:
        return self.rounding.difference_error
