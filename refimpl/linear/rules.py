"""The derivatives of the Cayley transform and of a dense step, as formulas for the arrays of any library.

With K = (I + hG)⁻¹, the transform is R = 2K − I, the midpoint is m = K(x − hc), and the step is x⁺ = 2m − x. So

    dR = −2K(h·dG + dh·G)K,        dm = K(dx − h(dG m + dc) − dh F(m)).

A JVP is the change of the result along *tangents* of the inputs, where None stands for zero. A VJP is the gradient
of ⟨cotangent, result⟩ in an input. Every formula is made of the results R and m and of products with K, so a
library that can differentiate those can differentiate the formulas again, to any order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from refimpl._core.arrays import Array
from refimpl.linear.forms import Form


def summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    padded = (1,) * (array.ndim - len(shape)) + tuple(shape)
    broadcast_axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
    if broadcast_axes:  # PyTorch takes no axes to mean all of them.
        array = array.sum(axis=broadcast_axes)
    return array.reshape(shape)


def _skew(matrices: Array) -> Array:
    return (matrices - matrices.mT) / 2


def _is_stiff(matrices: Array, eta: Array, xp: ModuleType) -> Array:
    """For each game, whether an entry of hG is above 1."""
    return eta * xp.amax(abs(matrices), axis=(-2, -1)) > 2


class CayleyRules:
    """The derivatives at R = cayley(G, eta). They need no solve, since K = (R + I)/2."""

    def __init__(self, G: Array, eta: Array, R: Array, identity: Array, xp: ModuleType) -> None:
        self.G = G
        self.eta = eta
        self.h = eta[..., None, None] / 2
        self.K = (R + identity) / 2
        self.identity = identity
        self.xp = xp

    def product(self, A: Array, B: Array) -> Array:
        """AB for two stacks. An adapter may know a faster way."""
        return A @ B

    def _G_times_K(self) -> Array:
        """GK is also (I − K)/h, which cancels less once the step is stiff."""
        xp = self.xp
        stiff = _is_stiff(self.G, self.eta, xp)[..., None, None]
        # The branch that is not taken must stay finite too, or its derivative would be 0·inf.
        divisor = xp.where(stiff, self.h, 1)
        return xp.where(stiff, (self.identity - self.K) / divisor, self.product(_skew(self.G), self.K))

    def jvp(self, dG: Array | None, deta: Array | None) -> Array:
        """dR. At least one tangent must be given."""
        terms = []
        if dG is not None:
            terms.append(self.product(_skew(dG), -2 * self.h * self.K))
        if deta is not None:
            terms.append(-deta[..., None, None] * self._G_times_K())
        return self.product(self.K, sum(terms[1:], terms[0]))

    def vjp_in_G(self, cotangent: Array) -> Array:
        """The skew part of −2h·Kᵀ·cotangent·Kᵀ."""
        Kt = self.K.mT
        half = -self.h * self.product(self.product(Kt, cotangent), Kt)
        return summed_to(half - half.mT, self.G.shape)

    def vjp_in_eta(self, cotangent: Array) -> Array:
        pulled_back = self.product(self.K.mT, cotangent)
        return summed_to(-(pulled_back * self._G_times_K()).sum(axis=(-2, -1)), self.eta.shape)


@dataclass
class StepRules:
    """The derivatives of a step whose midpoint is m. ``c`` may be None."""

    form: Form
    matrix: Array
    c: Array | None
    x: Array
    eta: Array
    m: Array
    xp: ModuleType
    solve: Callable[[Array, Array], Array]
    """``solve(matrix, rows)`` is K times each row, which is the midpoint of a step with c = 0."""

    @property
    def h(self) -> Array:
        return self.eta[..., None] / 2

    def _field(self) -> Array:
        """F(m) is also (x − m)/h, which cancels less than Gm + c once the step is stiff."""
        xp = self.xp
        F = self.form.apply(self.matrix, self.m, xp)
        if self.c is not None:
            F = F + self.c
        stiff = _is_stiff(self.matrix, self.eta, xp)[..., None]
        return xp.where(stiff, (self.x - self.m) / xp.where(stiff, self.h, 1), F)

    def jvp(self, dmatrix: Array | None, dc: Array | None, dx: Array | None, deta: Array | None) -> tuple[Array, Array]:
        """dx⁺ and dm."""
        right_side = self.xp.zeros_like(self.m)
        if dx is not None:
            right_side = right_side + dx
        if dmatrix is not None:
            right_side = right_side - self.h * self.form.apply(dmatrix, self.m, self.xp)
        if dc is not None:
            right_side = right_side - self.h * dc
        if deta is not None:
            right_side = right_side - deta[..., None] / 2 * self._field()
        dm = self.solve(self.matrix, right_side)
        dx_next = 2 * dm if dx is None else 2 * dm - dx
        return dx_next, dm

    def vjp(self, on_x_next: Array, on_m: Array | None, wanted: tuple[bool, ...]) -> tuple[Array | None, ...]:
        """The gradients in the matrix, c, x and η, from cotangents on x⁺ and m. Those not ``wanted`` are None."""
        matrix_wanted, c_wanted, x_wanted, eta_wanted = wanted
        # The sum of both inner products is ⟨w, dx − h(dG m + dc) − dh F⟩ − ⟨on_x_next, dx⟩. Kᵀ is the K of −G.
        pulled_back = 2 * on_x_next if on_m is None else 2 * on_x_next + on_m
        w = self.solve(-self.matrix, pulled_back)
        on_field = -self.h * w

        in_matrix = in_c = in_x = in_eta = None
        if matrix_wanted:
            in_matrix = summed_to(self.form.gradient(self.matrix.shape, on_field, self.m), self.matrix.shape)
        if c_wanted and self.c is not None:
            in_c = summed_to(on_field, self.c.shape)
        if x_wanted:
            in_x = summed_to(w - on_x_next, self.x.shape)
        if eta_wanted:
            in_eta = summed_to(-(w * self._field()).sum(axis=-1) / 2, self.eta.shape)
        return in_matrix, in_c, in_x, in_eta
