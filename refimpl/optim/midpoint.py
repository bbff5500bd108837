"""The midpoint optimiser for nonlinear games."""

import math
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64
from refimpl.optim import landing, metrics, options
from refimpl.optim.controls.base import Control, Uncontrolled
from refimpl.optim.controls.field import FieldControl
from refimpl.optim.controls.newton import NewtonControl, UncontrolledNewton
from refimpl.optim.controls.outputs import OutputControl
from refimpl.optim.evaluator import Evaluator, Outputs, Product
from refimpl.optim.metrics import MetricOption
from refimpl.optim.networks.layers import Network
from refimpl.optim.networks.midpoint import DEFAULT_CEILING, NetworkMidpoint, NetworkOptions
from refimpl.optim.optimizer import Advance, Model, Optimizer, Report, SharedOptions
from refimpl.optim.problem import Effort, Problem, model_parts
from refimpl.optim.saved_state import Options, State
from refimpl.optim.start import Start


class Midpoint(Optimizer):
    """The linearly implicit midpoint step Δ = −η(M + hJ)⁻¹F(x), with h = η/2.

    ``step(x, field, jvp=None, **parts)`` takes J to be the sum of the parts given:

    - ``jvp(x, v)``, any product, as a rule the Jacobian's;
    - ``curvature(x, v)``, the product with a positive semidefinite matrix;
    - ``cross``, a dense A that stands for [[0, A], [−Aᵀ, 0]], or a function of x that gives it;
    - ``factor``, likewise a dense K that stands for the curvature KᵀK.

    Given none, J is the whole Jacobian by finite differences. A dense part alone is solved for exactly.

    On an affine monotone field, the defaults never move x away from the equilibrium by more than the field's
    rounding, in any units and any precision.

    Parameters
    ----------
    eta : float or array_like
        The ceiling on the step size, or the step size itself with ``control=False``. Zero is allowed.
    control : bool
        Shrink the step where the model mispredicts the field at the midpoint. For networks, pass ``outputs(x)``
        to ``step``, their outputs on some examples: the step then only has to keep those near linear.
    tolerance : float or array_like
        The error of that prediction at which the control aims.
    newton : bool
        Solve the full equation m = x − hM⁻¹F(m) by Newton-Krylov iteration.
    metric : "adam", array_like or None
        The positive diagonal of M, or "adam" for the field's running root mean square. None is the identity.
    decay : float or array_like
        Of that running mean.
    restart : bool
        Go on from the midpoint, which makes it a proximal point step, so that the last iterate converges too.
    truncate : int, optional
        Stop GMRES after this many products, wherever it stands.
    rtol : float, optional
        The tolerance of a solve that is not truncated. The default is 1e-10 in float64 and 1e-5 in float32,
        and rounding level where the control finds the field to be affine.
    max_calls : int
        The most products that such a solve may take.
    average, backend
        See ``Optimizer``.

    Examples
    --------
    For min over u, max over v of uv, the step turns x about the equilibrium, by a right angle at η = 2.

    >>> import numpy as np
    >>> from refimpl import Midpoint
    >>> optimizer = Midpoint(2.0)
    >>> x = np.array([3.0, 1.0])
    >>> optimizer.step(x, lambda x: np.array([x[1], -x[0]])).round(12)
    array([-1.,  3.])
    >>> optimizer.average.round(12)
    array([1., 2.])

    References
    ----------
    Xue and Bailey, "Implicit Midpoint Gradient Descent: Fast and Learning rate free convergence for Zero-Sum
    Games", arXiv:2607.09950, for the step. The controls and the metrics are not from that paper.
    """

    def __init__(
        self,
        eta: ArrayLike,
        *,
        control: bool = True,
        tolerance: ArrayLike = 0.4,
        newton: bool = False,
        metric: MetricOption = None,
        decay: ArrayLike = 0.999,
        restart: bool = False,
        truncate: int | None = None,
        rtol: float | None = None,
        max_calls: int = 20_000,
        **shared: Unpack[SharedOptions],
    ) -> None:
        self.control = options.switch(control, "control")
        self.tolerance = options.positive(tolerance, "tolerance")
        self.newton = options.switch(newton, "newton")
        self.decay = options.decay(decay, "decay")
        self.metric = metrics.choose(metric, self.decay)
        self.restart = options.switch(restart, "restart")
        self.truncate = None if truncate is None else inputs.count(truncate, "truncate")
        self.rtol = None if rtol is None else inputs.tolerance(rtol, FLOAT64)
        self.max_calls = inputs.count(max_calls, "max_calls")
        if self.restart:
            self._automatic_average = "restarted"
        super().__init__(eta, **shared)

    @staticmethod
    def for_networks(
        first: Network, second: Network, eta: ArrayLike = DEFAULT_CEILING, **chosen: Unpack[NetworkOptions]
    ) -> NetworkMidpoint:
        """The midpoint step for two neural networks on minibatches, as in a GAN. Its defaults need no tuning.

        M is Adam's scaling along the stiff directions of each of the first network's layers, and J is the two cross
        blocks of the Jacobian. Step it with ``step(x, field, coupling)``, where x is the first network's parameters
        and then the second's, and ``coupling(x, v)`` is the product with J. Without that, each product that is needed
        costs two more calls of the field.

        Parameters
        ----------
        first, second : Network
            The generator and the discriminator: ``model.generator`` and ``model.discriminator`` of
            ``numerics.gan.GAN``, or a ``refimpl.optim.networks.layers.Layout`` for a model of your own.
        eta : float or array_like
            The ceiling on the step size, which is about how far each parameter moves.
        coupling : {"secant", "product", None}
            The default, "secant", estimates the product with J from the last step, which costs nothing. "product"
            takes one in each step. That costs two to three times as much, and does the job of a gradient penalty
            where the loss has none. None leaves J out.
        rank : int
            How many stiff directions are kept on each side of a layer. The default is 16.
        momentum : float or array_like, optional
            Adam's β₁. The default is 0.5 for the secant, and otherwise 0. The product takes none.
        decay : float or array_like
            Adam's β₂. The default is 0.99.
        control : bool
            Shorten a step that would turn the players too far about each other, or move a weight too far.
        average, backend
            See ``Optimizer``. Here "auto" is "recent".

        Examples
        --------
        >>> from numerics.gan import GAN
        >>> model = GAN(generator=(3, 8, 2), discriminator=(2, 8, 1), squash=False)
        >>> optimizer = Midpoint.for_networks(model.generator, model.discriminator)
        >>> rng = np.random.default_rng(0)
        >>> batch = model.on(real=rng.standard_normal((16, 2)), noise=rng.standard_normal((16, 3)))
        >>> x = model.initial(seed=0)
        >>> x_next = optimizer.step(x, batch.field, batch.coupling)
        >>> optimizer.last.eta  # The first of 20 steps in which it rises to the ceiling.
        0.0002
        """
        return NetworkMidpoint(first, second, eta, **chosen)

    def _options(self) -> Options:
        return self.metric.options | {
            "control": self.control,
            "tolerance": self.tolerance,
            "newton": self.newton,
            "decay": self.decay,
            "restart": self.restart,
            "truncate": self.truncate,
            "rtol": self.rtol,
            "max_calls": self.max_calls,
        }

    def _entries(self) -> tuple[str, ...]:
        return (*self.metric.entries, "next_eta") if self.control else self.metric.entries

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        options.require_one_for_each_problem(self.tolerance, "tolerance", calls.shape)
        F = calls.field(calls.x, to_be_squared=self.metric.squares_the_field)
        scaling = self.metric.scaling(F, calls, state)
        start = Start(calls, F, scaling, longest=eta / 2)
        effort = Effort(
            rtol=inputs.tolerance(self.rtol, calls.dtype),
            max_calls=self.max_calls,
            truncate=self.truncate,
            to_rounding=self.rtol is None and self.truncate is None,
        )
        problem = Problem(start, model_parts(start, jvp, model), effort)

        trial, taken, rejections = self._control(problem, state, model.get("outputs")).step(eta)

        f_norm = problem.solver.f_norm
        report = Report(
            eta=taken,
            field_calls=calls.field_calls,
            operator_calls=math.ceil(problem.budget.spent),
            residual=np.where(f_norm > 0, trial.residual / f_norm, 0),
            truncated=not trial.converged.all(),
            rejections=rejections,
        )
        return Advance(trial.x_next, trial.midpoint, report)

    def _control(self, problem: Problem, state: State, outputs: Outputs | None) -> Control:
        end = self._landing(outputs)
        if not self.control:
            return UncontrolledNewton(problem, end, state) if self.newton else Uncontrolled(problem, end, state)
        if self.newton:
            return NewtonControl(problem, end, state)
        if outputs is not None:
            return OutputControl(problem, end, state, self.tolerance, outputs)
        return FieldControl(problem, end, state, self.tolerance)

    def _landing(self, outputs: Outputs | None) -> landing.Landing:
        if not self.restart:
            return landing.Fixed(landing.FULL_STEP)
        # A few products on a network's minibatch say nothing reliable about the eigenvalues of its game.
        network = outputs is not None and self.truncate is not None
        if network or not self.control:
            return landing.Fixed(landing.MIDPOINT)
        return landing.GuardedRestart()
