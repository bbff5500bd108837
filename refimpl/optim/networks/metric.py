"""The metric M for networks: Adam's scaling, in coordinates that follow the curvature of the generator's layers.

Adam gives each parameter a rate of its own. But a layer's stiff directions are spread over all of its parameters, so
they set every rate, and the other directions crawl. Here each layer is first rotated so that its stiff directions
are coordinates. With Q for all these rotations, M⁻¹ = Q·diag(damping/(√v + ε))·Qᵀ, and v is the running mean of (QᵀF)².

References
----------
Vyas et al., "SOAP: improving and stabilizing Shampoo using Adam", arXiv:2409.11321, which rotates by whole eigenbases.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.formulas import adam_direction, blend_square, exponential_share
from refimpl.optim.metrics import AdamMetric
from refimpl.optim.networks.curvature import Curvature, Side
from refimpl.optim.saved_state import State

RENEWAL = 10
"""The steps between renewals of the directions. On the smallest networks, one renewal costs as much as a step."""


class Direction(NamedTuple):
    """M⁻¹g for some g."""

    vector: Array
    squared_length: Array
    """In the metric, which is gᵀM⁻¹g. It has an entry for each problem."""


class LayerMetric:
    """M during one step. Making it takes the field F into the state, and gives ``descent``, which is M⁻¹F.

    Parameters
    ----------
    curvatures : sequence of Curvature
    decay : ndarray
        Of the running mean v.
    shares : array or None
        A factor on the rate of each parameter. It must be the same throughout a layer's matrix.
    """

    def __init__(
        self,
        curvatures: Sequence[Curvature],
        decay: np.ndarray,
        shares: Array | None,
        F: Array,
        calls: Evaluator,
        state: State,
    ) -> None:
        self._curvatures = curvatures
        self._shares = shares
        backend = calls.backend
        self._backend = backend
        rotated = self._rotated(F)
        before = backend.asarray(state["square"]) if "square" in state else backend.xp.zeros_like(F)
        share = calls.column(exponential_share(decay, int(state["steps"])))
        self._square = backend.fuse(blend_square)(before, rotated, share)
        calls.require_finite(self._square, f"The square of the field, which Adam's scaling keeps in {calls.dtype},")
        state["square"] = self._square
        self.descent = self._from_rotated(rotated)

    def solve(self, g: Array) -> Direction:
        """M⁻¹g."""
        return self._from_rotated(self._rotated(g))

    def _rotated(self, g: Array) -> Array:
        """Qᵀg."""
        rotated = g.copy()
        for curvature in self._curvatures:
            curvature.rotation.apply(curvature.side.of(rotated), transpose=True)
        return rotated

    def _from_rotated(self, rotated: Array) -> Direction:
        backend = self._backend
        eps = rotated.dtype.type(AdamMetric.EPS)
        scaled = backend.fuse(adam_direction)(rotated, self._square, eps)
        if self._shares is not None:
            scaled *= self._shares
        for curvature in self._curvatures:
            if curvature.damping is not None:
                curvature.side.of(scaled)[:, : curvature.side.rank] *= curvature.damping
        squared_length = backend.inner_products(rotated[None], scaled)[0]
        for curvature in self._curvatures:
            curvature.rotation.apply(curvature.side.of(scaled))
        return Direction(scaled, squared_length)


class Curvatures:
    """The curvature of every side from step to step. The state holds only the images, from which the rest follows."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._sides = sides
        self.entries = tuple(f"image{index}" for index in range(len(sides)))
        self._latest: list[Curvature] = []

    def for_step(self, F: Array, calls: Evaluator, state: State) -> list[Curvature]:
        backend = calls.backend
        steps = int(state["steps"])
        if steps == 1:
            self._latest = [Curvature.first(side, F, backend.xp) for side in self._sides]
        else:
            if self._sides and not self._matches(state, F):
                images = [backend.asarray(state[name]).astype(F.dtype) for name in self.entries]
                self._latest = [Curvature(*each, backend.xp) for each in zip(self._sides, images, strict=True)]
            if steps % RENEWAL == 1:
                self._latest = [curvature.renewed(F, backend.xp) for curvature in self._latest]
        for name, curvature in zip(self.entries, self._latest, strict=True):
            state[name] = curvature.image
        return self._latest

    def _matches(self, state: State, F: Array) -> bool:
        """It does not after ``restore``, after a step that failed, or if x has changed its precision."""
        image = state[self.entries[0]]
        return bool(self._latest) and self._latest[0].image is image and image.dtype == F.dtype
