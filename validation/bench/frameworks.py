"""The adapters, forward and backward in float32, against the textbook line with each framework's own ``solve``."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import FLOAT32, Array
from validation.bench.cayley import MILD_ETA, textbook
from validation.bench.inputs import skew_stack
from validation.bench.plan import Plan
from validation.bench.timing import Race, Runner

TORCH_CAYLEY = "PyTorch cayley"
TORCH_STEP = "PyTorch step"
JAX_CAYLEY = "JAX cayley"
JAX_STEP = "JAX step"

LARGE_ENTRIES = 2**20
"""In a large batch: enough that the fixed cost of a call does not count."""

SMALL_BATCH = 64
"""Matrices in a small one, where it does."""

TOLERANCE = 1e-4
"""Between two gradients in float32, each of which is off by some eps·η‖G‖."""


class _Case(NamedTuple):
    batch: int
    n: int

    def __str__(self) -> str:
        return f"{self.batch:,} × {self.n}²"

    @property
    def target(self) -> float | None:
        if self.batch == 1:
            return None
        return 3 if self.n <= 32 else 2

    def stack(self) -> Array:
        return skew_stack(self.batch, self.n, FLOAT32)

    def random(self, *shape: int) -> Array:
        return np.random.default_rng(shape).standard_normal((self.batch, *shape), FLOAT32)


def _cases(plan: Plan, small: tuple[int, ...], large: tuple[int, ...]) -> tuple[_Case, ...]:
    small_batches = [_Case(SMALL_BATCH, n) for n in small]
    large_batches = [_Case(LARGE_ENTRIES // n**2, n) for n in large]
    return plan.cases(*small_batches, *large_batches, _Case(1, 64), _Case(1, 256))


def _skew(gradient: Array) -> Array:
    """Ours is skew, and the peer's is not. Only a few are compared, so that this costs the peer next to nothing."""
    first = gradient[:8]
    return (first - first.mT) / 2


def _textbook_step(library: ModuleType, G: Array, identity: Array, x: Array, h: float) -> Array:
    return 2 * library.linalg.solve(identity + h * G, x) - x


def _torch_races(plan: Plan) -> Iterator[Race]:
    import torch

    import numerics.torch

    def backward(forward: Callable[[], torch.Tensor], inputs: list[torch.Tensor], cotangent: Array) -> Runner:
        return lambda: _skew(torch.autograd.grad(forward(), inputs, torch.from_numpy(cotangent))[0].numpy())

    for case in _cases(plan, small=(4, 16, 32, 64), large=(2, 4, 8, 16, 24, 32, 64)):
        G = torch.from_numpy(case.stack()).requires_grad_()
        timed = partial(backward, inputs=[G], cotangent=case.random(case.n, case.n))
        ours = timed(partial(numerics.torch.cayley, G, MILD_ETA))
        peer = timed(partial(textbook, torch, G, torch.eye(case.n), MILD_ETA / 2))
        yield Race(TORCH_CAYLEY, str(case), ours, {"torch": peer}, TOLERANCE, case.target)

    for case in _cases(plan, small=(4, 32), large=(4, 16, 32, 64)):
        G = torch.from_numpy(case.stack()).requires_grad_()
        x = torch.from_numpy(case.random(case.n)).requires_grad_()
        timed = partial(backward, inputs=[G, x], cotangent=case.random(1, case.n)[:, 0])
        ours = timed(partial(numerics.torch.step, G, None, x, MILD_ETA))
        peer = timed(partial(_textbook_step, torch, G, torch.eye(case.n), x, MILD_ETA / 2))
        yield Race(TORCH_STEP, str(case), ours, {"torch": peer}, TOLERANCE, case.target)


def _jax_races(plan: Plan) -> Iterator[Race]:
    import jax

    import numerics.jax

    def backward(forward: Callable[[jax.Array], jax.Array], G: jax.Array, cotangent: jax.Array) -> Runner:
        # Each pass is compiled apart. In one program, JAX 0.10's batched solves deadlock on two cores.
        forward_pass = jax.jit(partial(jax.vjp, forward))
        backward_pass = jax.jit(lambda pull_back, cotangent: pull_back(cotangent)[0])

        def both() -> Array:
            R, pull_back = forward_pass(G)
            R.block_until_ready()
            return _skew(np.asarray(backward_pass(pull_back, cotangent)))

        return both

    for case in _cases(plan, small=(4, 32), large=(4, 16, 32, 64)):
        timed = partial(backward, G=jax.device_put(case.stack()), cotangent=jax.device_put(case.random(case.n, case.n)))
        ours = timed(partial(numerics.jax.cayley, eta=MILD_ETA))
        peer = timed(partial(textbook, jax.numpy, identity=jax.numpy.eye(case.n), h=MILD_ETA / 2))
        yield Race(JAX_CAYLEY, str(case), ours, {"jax": peer}, TOLERANCE)

    for case in _cases(plan, small=(4, 32), large=(4, 32)):
        x = jax.device_put(case.random(case.n))
        columns = x[..., None]  # JAX takes a stack of right sides only as matrices.
        timed = partial(backward, G=jax.device_put(case.stack()))
        cotangent = jax.device_put(case.random(1, case.n)[:, 0])
        ours = timed(partial(numerics.jax.step, c=None, x=x, eta=MILD_ETA), cotangent=cotangent)
        by_solve = partial(_textbook_step, jax.numpy, identity=jax.numpy.eye(case.n), x=columns, h=MILD_ETA / 2)
        peer = timed(by_solve, cotangent=cotangent[..., None])
        yield Race(JAX_STEP, str(case), ours, {"jax": peer}, TOLERANCE)


def races(plan: Plan) -> Iterator[Race]:
    """The adapters choose numba by themselves, so they race only in a run of that backend."""
    if plan.backend != "numba":
        return
    if find_spec("torch"):
        yield from _torch_races(plan)
    if find_spec("jax"):
        yield from _jax_races(plan)
