"""The optimiser that ``Midpoint.for_networks`` makes."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.backend import Backend
from refimpl.optim import options
from refimpl.optim.averages import AverageOption
from refimpl.optim.evaluator import Evaluator, Product
from refimpl.optim.formulas import moved
from refimpl.optim.networks import coupling as couplings
from refimpl.optim.networks.control import Limits, warmed_up
from refimpl.optim.networks.coupling import CouplingOption, Response
from refimpl.optim.networks.curvature import sides_of
from refimpl.optim.networks.layers import Network, layout_of
from refimpl.optim.networks.metric import Curvatures, LayerMetric
from refimpl.optim.optimizer import Advance, Model, Optimizer, Report
from refimpl.optim.saved_state import Options, State

DEFAULT_CEILING = 4e-3
"""About the best step size on both of the GANs that the recipe was made on."""


class NetworkOptions(TypedDict, total=False):
    """The options of ``Midpoint.for_networks``."""

    coupling: CouplingOption
    rank: int
    momentum: ArrayLike | None
    decay: ArrayLike
    control: bool
    average: AverageOption
    backend: str | Backend | None


class NetworkMidpoint(Optimizer):
    """The midpoint step for two networks. See ``Midpoint.for_networks``.

    Attributes
    ----------
    shares : array or None
        A factor on each parameter's step size, for an adapter whose parameters come in groups with their own rates.
    """

    _automatic_average = "recent"

    def __init__(
        self,
        first: Network,
        second: Network,
        eta: ArrayLike = DEFAULT_CEILING,
        *,
        coupling: CouplingOption = "secant",
        rank: int = 16,
        momentum: ArrayLike | None = None,
        decay: ArrayLike = 0.99,
        control: bool = True,
        average: AverageOption = "auto",
        backend: str | Backend | None = None,
    ) -> None:
        super().__init__(eta, average=average, backend=backend)
        self.first = layout_of(first, "first")
        self.second = layout_of(second, "second")
        if momentum is None:
            momentum = couplings.SECANT_MOMENTUM if coupling == "secant" else 0
        self.momentum = options.decay(momentum, "momentum")
        self.decay = options.decay(decay, "decay")
        self.rank = inputs.count(rank, "rank", least=0)
        self.control = options.switch(control, "control")
        self.coupling = coupling
        self.shares: Array | None = None
        self._coupling = couplings.choose(coupling, self.momentum)
        # Only the first player has curvature. In a discriminator it costs time and earns nothing.
        self._curvatures = Curvatures(sides_of(self.first.matrices, self.rank))
        self._limits = Limits([*self.first.matrices, *self.second.matrices], self._coupling.takes_a_product)

    def _options(self) -> Options:
        return {
            "sizes": np.array([self.first.size, self.second.size]),
            "matrices": np.array([*self.first.matrices, *self.second.matrices], int),
            "coupling": self.coupling,
            "rank": self.rank,
            "momentum": self.momentum,
            "decay": self.decay,
            "control": self.control,
        }

    def _entries(self) -> tuple[str, ...]:
        of_control = self._limits.entries if self.control else ()
        return ("square", *self._curvatures.entries, *self._coupling.entries, *of_control)

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        self._require_fit(calls, model)
        F = calls.field(calls.x, to_be_squared=True)
        curvatures = self._curvatures.for_step(F, calls, state)
        metric = LayerMetric(curvatures, self.decay, self.shares, F, calls, state)

        # A difference of fields needs a length even when the ceiling is zero.
        usual_step = self._limits.known(np.where(eta > 0, eta, np.inf), state) if jvp is None else eta
        response = Response(F, metric, calls, jvp, self.first.size, reach=usual_step / 2)
        if self.control:
            self._limits.measure(response, state)
            eta = self._limits.known(eta, state)
        eta = warmed_up(eta, state)

        h = eta / 2
        direction = self._coupling.direction(response, h, calls, state)
        if self.shares is not None:
            # Momentum must not move a parameter whose rate has fallen to zero.
            direction = direction * (self.shares > 0)
        move = calls.backend.fuse(moved)
        midpoint = move(calls.x, direction, calls.column(h))
        x_next = move(calls.x, direction, calls.column(eta))
        # Nothing is solved, so there is no residual to report.
        report = Report(eta, calls.field_calls, response.products, residual=np.full(len(eta), np.nan))
        return Advance(x_next, midpoint, report)

    def _require_fit(self, calls: Evaluator, model: Model) -> None:
        if calls.x.shape[1] != self.first.size + self.second.size:
            raise ValueError(
                f"x has {calls.x.shape[1]} parameters, but the networks have {self.first.size} and {self.second.size}."
            )
        options.require_one_for_each_problem(self.decay, "decay", calls.shape)
        options.require_one_for_each_problem(self.momentum, "momentum", calls.shape)
        for name, part in model.items():
            if part is not None:
                raise TypeError(f"An optimiser for networks has no use for {name}=. Call step(x, field, coupling).")
