"""Linear heads on frozen features: moment matching on MNIST, and policy evaluation.

Every method may choose, in tuning, between the fresh minibatch alone and the pool of all seen so far.
The ``_fresh`` tasks forbid the pool.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from numerics.heads import Heads, Pool
from numerics.mlp import MLP
from refimpl import solve
from refimpl._core.arrays import Array, norm, row_norms, to_host
from refimpl.backend import NUMPY

from . import mnist
from .task import Context, Grid, Ladder, Method, Task, epochs

BATCH = 250
STATES, DISCOUNT, TRANSITIONS = 32, 0.9, 25_000


def _standardized(features: np.ndarray) -> np.ndarray:
    """Centred and scaled, with a constant. This is the conditioning that anyone would give a baseline."""
    features = features.astype(float)
    return np.column_stack([(features - features.mean(axis=0)) / features.std(axis=0), np.ones(len(features))])


class _HeadsProblem:
    def __init__(self, context: Context, model: Heads) -> None:
        self.model, self.first, self.count = model, model.first, len(context.seeds)
        self.game = model.game()
        self.reach = norm(solve(self.game).x)
        self.order = epochs(context.seeds, len(model.y), min(BATCH, len(model.y)), context.backend)
        self.pool, self.seeds = Pool(model) if context.setting["pooled"] else None, context.seeds
        self.coupled = context.setting.get("coupling", False)

    def start(self) -> Array:
        rows = [np.random.default_rng(seed).standard_normal(self.model.size) / self.model.size for seed in self.seeds]
        return self.model.backend.asarray(np.stack(rows))

    def minibatch(self) -> dict[str, Any]:
        if self.pool is None:
            source: Any = self.model.on(next(self.order))
        else:
            # After one pass the pool holds every example once, and more would not change it.
            unseen = len(self.model.y) - self.pool.count >= min(BATCH, len(self.model.y))
            source = self.pool.add(self.model.on(next(self.order))) if unseen else self.pool
        return {"field": source.field} | ({"cross": source.cross} if self.coupled else {})

    def score(self, x: Array) -> np.ndarray:
        return row_norms(self.game.field(x)) / norm(self.game.c)

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> dict[str, np.ndarray]:
        return {}

    def test(self, x: Array) -> dict[str, Any]:
        return {"score": self.score(x)}


@cache
def _digit_features(data: Path | None, tuning: bool, quick: bool) -> tuple[np.ndarray, ...]:
    """The last hidden layers of two classifiers, and the digit's value. Each stage has half of the digits."""
    digits = mnist.load(data)[0].part(slice(int(tuning), None, 2))
    networks = (mnist.classifier(data, seed, quick) for seed in (1, 2))
    return *(_standardized(network(digits.images)[0]) for network in networks), digits.labels.astype(float)


def moment_matching(context: Context) -> _HeadsProblem:
    features = _digit_features(context.data, context.tuning, context.quick)
    return _HeadsProblem(context, Heads(*features, backend=context.backend))


class PolicyEvaluation(_HeadsProblem):
    """A walk on a ring that drifts forward. Its values solve (I − γP)V = r, and the features can hold them."""

    def __init__(self, context: Context) -> None:
        rng, moves, chances = np.random.default_rng(0), [-1, 0, 1, 2], [0.2, 0.2, 0.4, 0.2]
        codes, rewards = rng.standard_normal((1, STATES, 8)), rng.standard_normal(STATES)
        P = sum(chance * np.roll(np.eye(STATES), move, axis=1) for move, chance in zip(moves, chances, strict=True))
        self.values = np.linalg.solve(np.eye(STATES) - DISCOUNT * P, rewards)
        network = MLP((8, 64, 64, STATES - 1), NUMPY)
        self.phi, psi = (_standardized(network.forward(network.initial(rng)[None], codes)[1][0]) for _ in range(2))
        # Tuning sees the same walk and features, but other transitions.
        rng = np.random.default_rng(1 + context.tuning)
        now = rng.integers(STATES, size=TRANSITIONS)
        then = (now + rng.choice(moves, TRANSITIONS, p=chances)) % STATES
        arrays = (self.phi[now], self.phi[then], psi[now], rewards[now])
        super().__init__(context, Heads.policy_evaluation(*arrays, DISCOUNT, backend=context.backend))

    def test(self, x: Array) -> dict[str, Any]:
        error = to_host(x)[:, : self.first] @ self.phi.T - self.values
        return super().test(x) | {"value_error": row_norms(error) / norm(self.values)}


def _methods(pooled: tuple[bool, ...]) -> dict[str, Method]:
    plain: Grid = {"eta": Ladder(1e-3, 3, 6), "pooled": pooled}
    adaptive: Grid = {"eta": Ladder(1e-4, 3, 6), "pooled": pooled}
    exact = {"coupling": True, "restart": True}
    large: Grid = {"eta": Ladder(0.1, 10, 9), "pooled": pooled}
    return {
        "midpoint": Method("midpoint", large, exact),
        "midpoint_no_restart": Method("midpoint", fixed={"restart": False}, like="midpoint"),
        "gda": Method("gda", plain | {"eta": Ladder(1e-6, 4, 6)}),
        "alternating": Method("alternating", plain),
        "extragradient": Method("extragradient", plain),
        "optimistic": Method("optimistic", plain),
        "adam": Method("adam", adaptive, {"beta1": 0.0}),
        "extra_adam": Method("extra_adam", adaptive, {"beta1": 0.0}),
    }


_FIGURE = "game residual on all the data, ‖F(x)‖/‖c‖"
_MNIST = Task(
    "Moment matching on MNIST", _FIGURE, moment_matching, _methods((False, True)), 2, tuning_seeds=1, needs=mnist.locate
)
TASKS = {
    "mnist": _MNIST,
    "mnist_fresh": replace(_MNIST, title="The same, from fresh minibatches only", methods=_methods((False,))),
    "policy": Task("Policy evaluation", _FIGURE, PolicyEvaluation, _methods((False, True)), 1, tuning_seeds=1),
}
