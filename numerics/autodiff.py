"""The step and the Cayley transform as autograd primitives, and games from autograd losses."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import autograd
import autograd.numpy as anp
from autograd.differential_operators import make_jvp_reversemode
from autograd.extend import defjvp, defvjp_argnums, primitive
from autograd.tracer import isbox

import refimpl
from refimpl import Game, derivatives
from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.games.players import split_offset

Loss: TypeAlias = Callable[[Array, Array], Any]
"""``loss(u, v)``: a number, or autograd's record of one."""

# autograd follows only positional arguments. So each public function is a plain one, which takes keywords too,
# and hands them in order to a primitive.


def step(G: Array, c: Array, x: Array, eta: float) -> Array:
    """The implicit midpoint step for F(x) = Gx + c, with first derivatives in every argument and in both modes.

    Parameters
    ----------
    G : array, shape (n, n)
        Skew-symmetric.
    c : array, shape (n,)
    x : array, shape (..., n)
    eta : float

    Returns
    -------
    array
        The next state.

    Examples
    --------
    >>> import numpy as np
    >>> J = np.array([[0.0, 1], [-1, 0]])
    >>> autograd.grad(lambda x: step(J, np.zeros(2), x, eta=1.0)[0])(np.ones(2)).round(12)
    array([ 0.6, -0.8])
    """
    return _step(G, c, x, eta)


def bilinear_step(A: Array, a: Array, b: Array, u: Array, v: Array, eta: float) -> tuple[Array, Array]:
    """The step of min over u, max over v of uᵀAv + aᵀu + bᵀv, with first derivatives in every argument.

    Parameters
    ----------
    A : array, shape (p, q)
    a, b : arrays of shapes (p,) and (q,)
    u, v : arrays of shapes (..., p) and (..., q)
    eta : float

    Returns
    -------
    u_next, v_next : arrays

    Examples
    --------
    >>> import numpy as np
    >>> one, zero = np.ones(1), np.zeros(1)
    >>> np.round(bilinear_step(np.ones((1, 1)), zero, zero, one, zero, eta=1.0), 12)
    array([[0.6],
           [0.8]])
    """
    c = anp.concatenate([a, -b])
    x = anp.concatenate([u, v], axis=-1)
    x_next = _two_player_step(A, c, x, eta)
    return x_next[..., : len(a)], x_next[..., len(a) :]


def cayley(G: Array, eta: float | Array) -> Array:
    """The Cayley transform (I + hG)⁻¹(I − hG) with h = η/2, with first derivatives in both arguments.

    Parameters
    ----------
    G : array, shape (..., n, n)
        Skew-symmetric.
    eta : float or array
        It broadcasts with the leading axes of G.

    Returns
    -------
    array, shape (..., n, n)

    Examples
    --------
    >>> import numpy as np
    >>> J = np.array([[0.0, 1], [-1, 0]])
    >>> round(float(autograd.grad(lambda eta: cayley(J, eta=eta)[1, 0])(1.0)), 12)
    0.48
    """
    return _cayley(G, eta)


@primitive
def _step(G: Array, c: Array, x: Array, eta: float) -> Array:
    return refimpl.step(Game(G, c), x, eta).x


def _two_player_game(A: Array, c: Array) -> Game:
    return Game.bilinear(A, *split_offset(c, len(A)))


@primitive
def _two_player_step(A: Array, c: Array, x: Array, eta: float) -> Array:
    return refimpl.step(_two_player_game(A, c), x, eta).x


@primitive
def _cayley(G: Array, eta: float | Array) -> Array:
    return refimpl.cayley(G, eta)


def _require_first_order(*values: object) -> None:
    """A derivative rule meets a traced value only if its own derivative is wanted."""
    if any(isbox(value) for value in values):
        raise NotImplementedError("The step and the Cayley transform have first derivatives only.")


def _register(
    function: Callable[..., Array],
    jvp: Callable[..., Array],
    vjp: Callable[..., Sequence[object]],
    tangent_names: Sequence[str],
) -> None:
    """Give autograd both rules of a primitive.

    ``jvp(*arguments, name=tangent)`` knows the tangent of each argument by its entry in ``tangent_names``.
    ``vjp(*arguments, cotangent)`` returns the gradient in every argument.
    """

    def forward_rule(name: str) -> Callable[..., Array]:
        def push(tangent: Array, result: Array, *arguments: Array) -> Array:
            _require_first_order(tangent, *arguments)
            return jvp(*arguments, **{name: tangent})

        return push

    def reverse_rule(
        positions: Sequence[int], result: Array, arguments: Sequence[Array], keywords: object
    ) -> Callable[[Array], list[object]]:
        def pull(cotangent: Array) -> list[object]:
            _require_first_order(cotangent, *arguments)
            gradients = vjp(*arguments, cotangent)
            return [gradients[position] for position in positions]

        return pull

    defjvp(function, *map(forward_rule, tangent_names))
    defvjp_argnums(function, reverse_rule)


def _register_step(function: Callable[..., Array], game: Callable[[Array, Array], Game]) -> None:
    _register(
        function,
        lambda matrix, c, x, eta, **tangent: derivatives.step_jvp(game(matrix, c), x, eta, **tangent),
        lambda matrix, c, x, eta, cotangent: derivatives.step_vjp(game(matrix, c), x, eta, cotangent),
        ("dmatrix", "dc", "dx", "deta"),
    )


_register_step(_step, Game)
_register_step(_two_player_step, _two_player_game)
_register(_cayley, derivatives.cayley_jvp, derivatives.cayley_vjp, ("dG", "deta"))


class JacobianProduct:
    """``product(x, v)`` is the Jacobian of a field at x, times v. It keeps nothing from one call to the next."""

    def __init__(self, field: Callable[[Array], Array]) -> None:
        self._field = field

    def __call__(self, x: Array, v: Array) -> Array:
        return self.linearize(x)(v)

    def linearize(self, x: Array) -> Callable[[Array], Array]:
        """v ↦ product(x, v), from one trace of the field. ``Midpoint`` calls this once for each solve."""
        # Reverse mode twice needs none of autograd's forward rules, which some of its functions lack.
        return make_jvp_reversemode(self._field)(x.copy())


class Losses:
    """The ``field`` and ``jvp`` for ``Midpoint``, from losses written in ``autograd.numpy``.

    Parameters
    ----------
    loss : callable
        ``loss(u, v)``, which u minimises. It may read a minibatch that changes between steps.
    first : int
        The length of u. The parameters x are u followed by v.
    second_loss : callable, optional
        ``second_loss(u, v)``, which v minimises. Without it, v maximises ``loss``.

    Attributes
    ----------
    jvp : callable
        ``jvp(x, v)`` is the Jacobian of ``field`` at x, times v.

    Examples
    --------
    >>> import numpy as np
    >>> game = Losses(lambda u, v: anp.sum(u**2 * v), first=1)
    >>> game.field(np.array([2.0, 3.0]))
    array([12., -4.])
    >>> game.jvp(np.array([2.0, 3.0]), np.array([1.0, 0.0]))
    array([ 6., -4.])
    """

    def __init__(self, loss: Loss, first: int, second_loss: Loss | None = None) -> None:
        self.loss = loss
        self.first = inputs.count(first, "first", least=0)
        self.second_loss = second_loss
        self.jvp = JacobianProduct(self.field)

    def field(self, x: Array) -> Array:
        """Each player's gradient of its own loss."""
        if anp.ndim(x) != 1 or len(x) < self.first:
            raise ValueError(f"x has shape {anp.shape(x)}, but must be one vector of at least {self.first} entries.")
        u = x[: self.first]
        v = x[self.first :]
        if self.second_loss is None:
            by_u, by_v = autograd.grad(self.loss, (0, 1))(u, v)
            return anp.concatenate([by_u, -by_v])
        by_u = autograd.grad(self.loss, 0)(u, v)
        by_v = autograd.grad(self.second_loss, 1)(u, v)
        return anp.concatenate([by_u, by_v])
