"""Linear heads on frozen features: moment matching on MNIST, and policy evaluation. Both are bilinear games.

Every method works on the pool of all the minibatches that it has seen. The task ``mnist_fresh`` forbids the pool.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from numerics.heads import Heads, HeadsBatch, Pool
from numerics.mlp import MLP
from refimpl import Game, solve
from refimpl._core.arrays import Array, norm, row_norms, to_host
from refimpl.backend import NUMPY, Backend
from validation.experiments import mnist
from validation.experiments.classifier import trained_classifier
from validation.experiments.streams import epochs
from validation.experiments.task import Budget, Context, Figures, Ladder, Method, Task

BATCH = 250
"""It divides the 25,000 examples of either task, so that one pass puts each of them in the pool."""

# The walk of the policy evaluation.
STATES = 32
MOVES = [-1, 0, 1, 2]
CHANCES = [0.2, 0.2, 0.4, 0.2]
DISCOUNT = 0.9
TRANSITIONS = 25_000


def _standardized(features: Array, training: Array) -> Array:
    """Centred and scaled as on the training data, with a constant. Anyone would give a baseline this conditioning."""
    training = training.astype(float)
    scaled = (features - training.mean(axis=0)) / training.std(axis=0)
    return np.column_stack([scaled, np.ones(len(features))])


class _Data(NamedTuple):
    """A game, and what the first head should predict from features that it was not trained on."""

    model: Heads
    test_phi: Array
    truth: Array
    game: Game
    solution_norm: float

    @classmethod
    def of(cls, model: Heads, test_phi: Array, truth: Array) -> "_Data":
        game = model.game()
        return cls(model, test_phi, truth, game, norm(solve(game).x))


class HeadsProblem:
    """The score is the residual of the game on all the training data. The test adds the error of the first head."""

    def __init__(self, context: Context, data: _Data) -> None:
        self.data = data
        self.model = data.model
        self.seeds = context.seeds
        self.first = self.model.first
        self.solution_norm = data.solution_norm
        self.examples = len(self.model.y)
        self.batch_size = min(BATCH, self.examples)
        self.order = epochs(context.seeds, self.examples, self.batch_size, context.backend)
        self.pool = Pool(self.model) if context.setting["pooled"] else None
        self.coupled = context.setting.get("coupling", False)

    def start(self) -> Array:
        size = self.model.size
        rows = [np.random.default_rng(seed).standard_normal(size) / size for seed in self.seeds]
        return self.model.backend.asarray(np.stack(rows))

    @property
    def pool_is_whole(self) -> bool:
        """After one pass the pool holds every example once, and more would not change it."""
        return self.pool is not None and self.pool.count + self.batch_size > self.examples

    def next_game(self) -> HeadsBatch | Pool:
        """The game on the next minibatch, or on the pool with that added."""
        if self.pool is None:
            return self.model.on(next(self.order))
        if not self.pool_is_whole:
            self.pool.add(self.model.on(next(self.order)))
        return self.pool

    def minibatch(self) -> dict[str, Any]:
        game = self.next_game()
        if self.coupled:
            return {"field": game.field, "cross": game.cross}
        # Forming A costs more than the field does, and the explicit methods have no use for it.
        return {"field": game.field}

    def score(self, x: Array) -> Array:
        game = self.data.game
        return row_norms(game.field(x)) / norm(game.c)

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> Figures:
        return {}

    def test(self, x: Array) -> Figures:
        return {"score": self.score(x)}

    def _error_norms(self, x: Array) -> Array:
        u = to_host(x)[:, : self.first]
        return row_norms(u @ self.data.test_phi.T - self.data.truth)


@cache
def _digits(data: Path | None, tuning: bool, quick: bool, backend: Backend) -> _Data:
    """φ and ψ are the last hidden layers of two classifiers, and y is the digit's value."""
    split = mnist.load(data)
    # Tuning has the digits at odd places, and the final runs have the others.
    digits = split.train.part(slice(int(tuning), None, 2))
    first = trained_classifier(data, 1, quick)
    second = trained_classifier(data, 2, quick)
    phi = first(digits.images).features
    psi = second(digits.images).features
    model = Heads(_standardized(phi, phi), _standardized(psi, psi), digits.labels.astype(float), backend=backend)
    test_phi = _standardized(first(split.test.images).features, phi)
    return _Data.of(model, test_phi, split.test.labels.astype(float))


class MomentMatching(HeadsProblem):
    """The first head predicts y from φ. The second seeks a feature of ψ that correlates with its error."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, _digits(context.data, context.tuning, context.quick, context.backend))

    def test(self, x: Array) -> Figures:
        root_mean_square = self._error_norms(x) / np.sqrt(len(self.data.truth))
        return super().test(x) | {"prediction_error": root_mean_square}


def _random_features(codes: Array, rng: np.random.Generator) -> Array:
    """From an untrained network. With the constant there is one for each state, so they can hold any values."""
    network = MLP((codes.shape[-1], 64, 64, STATES - 1), NUMPY)
    _, (features,) = network.forward(network.initial(rng)[None], codes[None])
    return _standardized(features, features)


@cache
def _walk(tuning: bool, backend: Backend) -> _Data:
    rng = np.random.default_rng(0)
    codes = rng.standard_normal((STATES, 8))
    rewards = rng.standard_normal(STATES)
    phi = _random_features(codes, rng)
    psi = _random_features(codes, rng)

    P = np.zeros((STATES, STATES))
    for move, chance in zip(MOVES, CHANCES, strict=True):
        P += chance * np.roll(np.eye(STATES), move, axis=1)
    values = np.linalg.solve(np.eye(STATES) - DISCOUNT * P, rewards)

    # Tuning sees the same walk and features, but other transitions.
    rng = np.random.default_rng(2 if tuning else 1)
    state = rng.integers(STATES, size=TRANSITIONS)
    next_state = (state + rng.choice(MOVES, TRANSITIONS, p=CHANCES)) % STATES
    model = Heads.policy_evaluation(phi[state], phi[next_state], psi[state], rewards[state], DISCOUNT, backend=backend)
    return _Data.of(model, phi, values)


class PolicyEvaluation(HeadsProblem):
    """Learn the discounted rewards V of a walk on a ring, from sampled moves. The true V solves (I − γP)V = r."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, _walk(context.tuning, context.backend))

    def test(self, x: Array) -> Figures:
        return super().test(x) | {"value_error": self._error_norms(x) / norm(self.data.truth)}


_MINIBATCHES = TRANSITIONS // BATCH
"""Of one pass over the data."""


def _on_the_pool(gda: Ladder, extragradient: Ladder) -> dict[str, Method]:
    pooled = {"pooled": True}
    midpoint = pooled | {"coupling": True}
    return {
        "midpoint": Method("midpoint", {"eta": Ladder(1e5, 10, 6)}, midpoint | {"restart": True}),
        "midpoint_no_restart": Method("midpoint", {"eta": Ladder(1e6, 10, 6)}, midpoint | {"restart": False}),
        # Of settings with equal scores tuning takes the first, so the one with the fewest solves stands there.
        "direct": Method("heads_direct", {"every": (_MINIBATCHES, 10), "ridge": (0.0, 1e-12, 1e-8)}, pooled),
        "least_squares": Method(
            "heads_least_squares",
            {"method": ("lm", "trf", "dogbox"), "x_scale": (1.0, "jac")},
            pooled | {"every": _MINIBATCHES, "ridge": 0.0},
        ),
        "gda": Method("gda", {"eta": gda}, pooled),
        "extragradient": Method("extragradient", {"eta": extragradient}, pooled),
    }


_FRESH = {"pooled": False}
_ON_FRESH_MINIBATCHES = {
    "midpoint": Method("midpoint", {"eta": Ladder(0.3, 3, 6)}, _FRESH | {"coupling": True, "restart": True}),
    "midpoint_no_restart": Method(
        "midpoint", {"eta": Ladder(0.03, 3, 6)}, _FRESH | {"coupling": True, "restart": False}
    ),
    "direct": Method("heads_direct", {"ridge": Ladder(1e-3, 4, 6)}, _FRESH | {"every": 1}),
    # The problem is linear, so one step solves it. That takes two evaluations.
    "least_squares": Method(
        "heads_least_squares",
        {"ridge": Ladder(0.01, 10, 3), "method": ("lm", "dogbox")},
        _FRESH | {"every": 1, "x_scale": 1.0, "evaluations": 2},
    ),
    "gda": Method("gda", {"eta": Ladder(1.25e-4, 2, 6)}, _FRESH),
    "extragradient": Method("extragradient", {"eta": Ladder(0.012, 1.5, 6)}, _FRESH),
    "extra_adam": Method("extra_adam", {"eta": Ladder(2e-3, 2, 6)}, _FRESH | {"beta1": 0.0}),
}

_FIGURE = "game residual on all the data, ‖F(x)‖/‖c‖"
_POOL_CHECKPOINTS = 20
"""More than usual, since they also tell when a method reached its residual."""

TASKS = {
    "mnist": Task(
        title="Moment matching on MNIST",
        figure=_FIGURE,
        problem=MomentMatching,
        methods=_on_the_pool(gda=Ladder(6.25e-5, 2, 6), extragradient=Ladder(0.012, 1.5, 6)),
        budget=Budget(seconds=2),
        checkpoints=_POOL_CHECKPOINTS,
        needs=mnist.locate,
    ),
    "mnist_fresh": Task(
        title="The same, from fresh minibatches only",
        figure=_FIGURE,
        problem=MomentMatching,
        methods=_ON_FRESH_MINIBATCHES,
        budget=Budget(seconds=2),
        needs=mnist.locate,
    ),
    "policy": Task(
        title="Policy evaluation",
        figure=_FIGURE,
        problem=PolicyEvaluation,
        methods=_on_the_pool(gda=Ladder(5e-4, 2, 6), extragradient=Ladder(0.04, 1.5, 6)),
        budget=Budget(seconds=1),
        checkpoints=_POOL_CHECKPOINTS,
    ),
}
