"""Linear heads on frozen features: moment matching on MNIST, and policy evaluation. Both are bilinear games.

Every method may choose, in tuning, between the fresh minibatch alone and the pool of all that it has seen.
The task ``mnist_fresh`` forbids the pool.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from numerics.heads import Heads, HeadsBatch, Pool
from numerics.mlp import MLP
from refimpl import solve
from refimpl._core.arrays import Array, norm, row_norms, to_host
from refimpl.backend import NUMPY
from validation.experiments import mnist
from validation.experiments.classifier import trained_classifier
from validation.experiments.streams import epochs
from validation.experiments.task import Budget, Context, Figures, Grid, Ladder, Method, Task

BATCH = 250
"""It divides the 25,000 examples of either task, so that one pass puts each of them in the pool."""

# The walk of the policy evaluation.
STATES = 32
MOVES = [-1, 0, 1, 2]
CHANCES = [0.2, 0.2, 0.4, 0.2]
DISCOUNT = 0.9
TRANSITIONS = 25_000


def _standardized(features: Array) -> Array:
    """Centred and scaled, with a constant. This is the conditioning that anyone would give a baseline."""
    features = features.astype(float)
    scaled = (features - features.mean(axis=0)) / features.std(axis=0)
    return np.column_stack([scaled, np.ones(len(features))])


class _HeadsProblem:
    """The score is the residual of the game on all the data, so there is no separate test."""

    def __init__(self, context: Context, model: Heads) -> None:
        self.model = model
        self.seeds = context.seeds
        self.first = model.first
        self.game = model.game()
        self.solution_norm = norm(solve(self.game).x)
        self.examples = len(model.y)
        self.batch_size = min(BATCH, self.examples)
        self.order = epochs(context.seeds, self.examples, self.batch_size, context.backend)
        self.pool = Pool(model) if context.setting["pooled"] else None
        self.coupled = context.setting.get("coupling", False)

    def start(self) -> Array:
        size = self.model.size
        rows = [np.random.default_rng(seed).standard_normal(size) / size for seed in self.seeds]
        return self.model.backend.asarray(np.stack(rows))

    def _next_game(self) -> HeadsBatch | Pool:
        if self.pool is None:
            return self.model.on(next(self.order))
        # After one pass the pool holds every example once, and more would not change it.
        if self.pool.count + self.batch_size <= self.examples:
            self.pool.add(self.model.on(next(self.order)))
        return self.pool

    def minibatch(self) -> dict[str, Any]:
        game = self._next_game()
        if self.coupled:
            return {"field": game.field, "cross": game.cross}
        # Forming A costs more than the field does, and the rivals have no use for it.
        return {"field": game.field}

    def score(self, x: Array) -> Array:
        return row_norms(self.game.field(x)) / norm(self.game.c)

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> Figures:
        return {}

    def test(self, x: Array) -> Figures:
        return {"score": self.score(x)}


@cache
def _digit_features(data: Path | None, tuning: bool, quick: bool) -> tuple[Array, Array, Array]:
    """φ and ψ, the last hidden layers of two classifiers, and y, the digit's value."""
    # Tuning has the digits at odd places, and the final runs have the others.
    digits = mnist.load(data).train.part(slice(int(tuning), None, 2))
    phi = trained_classifier(data, 1, quick)(digits.images).features
    psi = trained_classifier(data, 2, quick)(digits.images).features
    return _standardized(phi), _standardized(psi), digits.labels.astype(float)


def moment_matching(context: Context) -> _HeadsProblem:
    """The first head predicts y from φ. The second seeks a feature of ψ that correlates with its error."""
    phi, psi, y = _digit_features(context.data, context.tuning, context.quick)
    return _HeadsProblem(context, Heads(phi, psi, y, backend=context.backend))


def _random_features(codes: Array, rng: np.random.Generator) -> Array:
    """From an untrained network. With the constant there is one for each state, so they can hold any values."""
    network = MLP((codes.shape[-1], 64, 64, STATES - 1), NUMPY)
    _, outputs = network.forward(network.initial(rng)[None], codes[None])
    return _standardized(outputs[0])


class PolicyEvaluation(_HeadsProblem):
    """Learn the discounted rewards V of a walk on a ring, from sampled moves. The true V solves (I − γP)V = r."""

    def __init__(self, context: Context) -> None:
        rng = np.random.default_rng(0)
        codes = rng.standard_normal((STATES, 8))
        rewards = rng.standard_normal(STATES)
        self.phi = _random_features(codes, rng)
        psi = _random_features(codes, rng)

        P = np.zeros((STATES, STATES))
        for move, chance in zip(MOVES, CHANCES, strict=True):
            P += chance * np.roll(np.eye(STATES), move, axis=1)
        self.values = np.linalg.solve(np.eye(STATES) - DISCOUNT * P, rewards)

        # Tuning sees the same walk and features, but other transitions.
        rng = np.random.default_rng(2 if context.tuning else 1)
        state = rng.integers(STATES, size=TRANSITIONS)
        next_state = (state + rng.choice(MOVES, TRANSITIONS, p=CHANCES)) % STATES
        model = Heads.policy_evaluation(
            self.phi[state], self.phi[next_state], psi[state], rewards[state], DISCOUNT, backend=context.backend
        )
        super().__init__(context, model)

    def test(self, x: Array) -> Figures:
        u = to_host(x)[:, : self.first]
        errors = u @ self.phi.T - self.values
        return super().test(x) | {"value_error": row_norms(errors) / norm(self.values)}


def _methods(pooled: tuple[bool, ...]) -> dict[str, Method]:
    def grid(etas: Ladder) -> Grid:
        return {"eta": etas, "pooled": pooled}

    plain = grid(Ladder(1e-3, 3, 6))
    adaptive = grid(Ladder(1e-4, 3, 6))
    return {
        "midpoint": Method("midpoint", grid(Ladder(0.1, 10, 9)), {"coupling": True, "restart": True}),
        "midpoint_no_restart": Method("midpoint", fixed={"restart": False}, like="midpoint"),
        # Descent-ascent spirals out on a bilinear game, so its ladder starts lower.
        "gda": Method("gda", grid(Ladder(1e-6, 4, 6))),
        "alternating": Method("alternating", plain),
        "extragradient": Method("extragradient", plain),
        "optimistic": Method("optimistic", plain),
        "adam": Method("adam", adaptive, {"beta1": 0.0}),
        "extra_adam": Method("extra_adam", adaptive, {"beta1": 0.0}),
    }


_MNIST = Task(
    title="Moment matching on MNIST",
    figure="game residual on all the data, ‖F(x)‖/‖c‖",
    problem=moment_matching,
    methods=_methods(pooled=(False, True)),
    budget=Budget(seconds=2),
    tuning_seeds=1,
    needs=mnist.locate,
)
TASKS = {
    "mnist": _MNIST,
    "mnist_fresh": replace(_MNIST, title="The same, from fresh minibatches only", methods=_methods(pooled=(False,))),
    "policy": Task(
        title="Policy evaluation",
        figure=_MNIST.figure,
        problem=PolicyEvaluation,
        methods=_MNIST.methods,
        budget=Budget(seconds=1),
        tuning_seeds=1,
    ),
}
