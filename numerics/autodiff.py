"""The step and the Cayley transform as autograd primitives, and games from autograd losses."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp, defvjp_argnums, primitive

import refimpl
from refimpl import Game, derivatives
from refimpl._core.arrays import Array


@primitive
def step(G: Array, c: Array, x: Array, eta: float) -> Array:
    """The next state. It has first derivatives in every argument, in both modes."""
    return refimpl.step(Game(G, c), x, eta).x


@primitive
def _two_player_step(A: Array, c: Array, x: Array, eta: float) -> Array:
    return refimpl.step(_two_players(A, c), x, eta).x


def bilinear_step(A: Array, a: Array, b: Array, u: Array, v: Array, eta: float) -> tuple[Array, Array]:
    """The next u and v of min over u, max over v of uᵀAv + aᵀu + bᵀv."""
    x = _two_player_step(A, anp.concatenate([a, -b]), anp.concatenate([u, v], axis=-1), eta)
    return x[..., : len(a)], x[..., len(a) :]


@primitive
def cayley(G: Array, eta: Any) -> Array:
    return refimpl.cayley(G, eta)


def _two_players(A: Array, c: Array) -> Game:
    return Game.bilinear(A, c[: len(A)], -c[len(A) :])


def _register(function: Any, jvp: Callable[..., Array], vjp: Callable[..., Any], tangents: Sequence[str]) -> None:
    def forward(name: str) -> Callable[..., Array]:
        return lambda tangent, _, *arguments: jvp(*_untraced(*arguments), **{name: _untraced(tangent)[0]})

    def reverse(numbers: Sequence[int], _: Any, arguments: Any, __: Any) -> Callable[[Array], list[Array]]:
        def pull(cotangent: Array) -> list[Array]:
            gradients = vjp(*_untraced(*arguments, cotangent))
            return [gradients[number] for number in numbers]

        return pull

    defjvp(function, *map(forward, tangents))
    defvjp_argnums(function, reverse)


def _untraced(*values: Any) -> tuple[Any, ...]:
    if any(map(autograd.tracer.isbox, values)):
        raise NotImplementedError("The step and the Cayley transform have first derivatives only.")
    return values


def _register_step(function: Any, game: Callable[[Array, Array], Game]) -> None:
    _register(
        function,
        lambda matrix, c, *rest, **tangent: derivatives.step_jvp(game(matrix, c), *rest, **tangent),
        lambda matrix, c, *rest: derivatives.step_vjp(game(matrix, c), *rest),
        ("dmatrix", "dc", "dx", "deta"),
    )


_register_step(step, Game)
_register_step(_two_player_step, _two_players)
_register(cayley, derivatives.cayley_jvp, derivatives.cayley_vjp, ("dG", "deta"))


class Losses:
    """The ``field`` and ``jvp`` for ``Midpoint``, from losses written in ``autograd.numpy``.

    ``loss(u, v)`` is minimised by u, which is the ``first`` so many parameters. v maximises it, or
    minimises ``second_loss(u, v)`` if there is one.
    """

    def __init__(self, loss: Callable[..., Any], first: int, second_loss: Callable[..., Any] | None = None) -> None:
        self.loss, self.first, self.second_loss = loss, first, second_loss
        self._traced: tuple[Array, Callable[[Array], Array]] | None = None

    def field(self, x: Array) -> Array:
        u, v = x[: self.first], x[self.first :]
        if self.second_loss is None:
            du, dv = autograd.grad(self.loss, (0, 1))(u, v)
            return anp.concatenate([du, -dv])
        return anp.concatenate([autograd.grad(self.loss, 0)(u, v), autograd.grad(self.second_loss, 1)(u, v)])

    def jvp(self, x: Array, v: Array) -> Array:
        """The field is traced once for each x. Reverse mode twice needs none of autograd's forward rules."""
        if self._traced is None or not np.array_equal(self._traced[0], x):
            self._traced = x.copy(), autograd.differential_operators.make_jvp_reversemode(self.field)(x.copy())
        return self._traced[1](v)
