"""The operators with their derivatives in both modes, and their rules for ``torch.vmap``.

The formulas are those of ``refimpl/linear/rules.py``. They run on tensors, so PyTorch differentiates them in turn.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

from numerics import adapters
from numerics.torch import operators
from refimpl.linear.forms import General
from refimpl.linear.rules import CayleyRules, StepRules


class _FusedGeneral(General):
    """PyTorch takes three passes over memory for this gradient, and the operator takes one."""

    def gradient(self, shape: tuple[int, ...], left: Tensor, right: Tensor) -> Tensor:
        if len(shape) > 2 and _is_last_derivative(left, right):
            return operators.skew_outer_products(left, right)
        return super().gradient(shape, left, right)


_FORMS = adapters.FORMS | {General.name: _FusedGeneral()}


class CayleyFunction(torch.autograd.Function):
    """R from G and η."""

    @staticmethod
    def forward(G: Tensor, eta: Tensor) -> Tensor:
        return operators.cayley(G, eta)

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[Tensor, Tensor], R: Tensor) -> None:
        _save(ctx, *inputs, R)

    @staticmethod
    def backward(ctx: FunctionCtx, cotangent: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        if cotangent is None:
            return None, None
        G, eta, R = ctx.saved_tensors
        G_wanted, eta_wanted = ctx.needs_input_grad
        in_G = in_eta = None
        if G_wanted and _is_last_derivative(R, cotangent):
            in_G = operators.cayley_gradient(G, eta, R, cotangent)
        elif G_wanted:
            with full_precision(R):
                in_G = _cayley_rules(G, eta, R).vjp_in_G(cotangent)
        if eta_wanted:
            with full_precision(R):
                in_eta = _like(_cayley_rules(G, eta, R).vjp_in_eta(cotangent), eta)
        return in_G, in_eta

    @staticmethod
    def jvp(ctx: FunctionCtx, dG: Tensor | None, deta: Tensor | None) -> Tensor:
        with _forward_rule(ctx) as (G, eta, R):
            return _cayley_rules(G, eta, R).jvp(dG, _like(deta, R))

    @staticmethod
    def vmap(info: object, in_dims: Sequence[int | None], G: Tensor, eta: Tensor) -> tuple[Tensor, int]:
        return CayleyFunction.apply(*_mapped_axis_first((G, eta), in_dims, adapters.CAYLEY_RANKS)), 0


class StepFunction(torch.autograd.Function):
    """x⁺ and m from the matrix, c, x and η. The last two arguments are as for ``operators.step``."""

    @staticmethod
    def forward(
        matrix: Tensor, c: Tensor | None, x: Tensor, eta: Tensor, form: str, strict: bool
    ) -> tuple[Tensor, Tensor]:
        return operators.step(matrix, c, x, eta, form, strict)

    @staticmethod
    def setup_context(
        ctx: FunctionCtx, inputs: tuple[Tensor, Tensor | None, Tensor, Tensor, str, bool], output: tuple[Tensor, Tensor]
    ) -> None:
        matrix, c, x, eta, ctx.form, _ = inputs
        _, m = output
        _save(ctx, matrix, c, x, eta, m)

    @staticmethod
    def backward(ctx: FunctionCtx, on_x_next: Tensor | None, on_m: Tensor | None) -> tuple[Tensor | None, ...]:
        matrix, c, x, eta, m = ctx.saved_tensors
        on_x_next = torch.zeros_like(m) if on_x_next is None else on_x_next
        with full_precision(m):
            rules = _step_rules(ctx.form, matrix, c, x, eta, m)
            in_matrix, in_c, in_x, in_eta = rules.vjp(on_x_next, on_m, wanted=ctx.needs_input_grad[:4])
        return in_matrix, in_c, in_x, _like(in_eta, eta), None, None

    @staticmethod
    def jvp(
        ctx: FunctionCtx, dmatrix: Tensor | None, dc: Tensor | None, dx: Tensor | None, deta: Tensor | None, *_: None
    ) -> tuple[Tensor, Tensor]:
        with _forward_rule(ctx) as (matrix, c, x, eta, m):
            rules = _step_rules(ctx.form, matrix, c, x, eta, m)
            return rules.jvp(dmatrix, dc, dx, _like(deta, m))

    @staticmethod
    def vmap(
        info: object,
        in_dims: Sequence[int | None],
        matrix: Tensor,
        c: Tensor | None,
        x: Tensor,
        eta: Tensor,
        form: str,
        strict: bool,
    ) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
        tensors = _mapped_axis_first((matrix, c, x, eta), in_dims[:4], adapters.STEP_RANKS)
        return StepFunction.apply(*tensors, form, strict), (0, 0)


for _function in (CayleyFunction, StepFunction):
    # ``apply`` asks for this signature in every call. Working it out takes longer than transforming a small batch.
    _function.forward.__dict__["__signature__"] = inspect.signature(_function.forward)


def _cayley_rules(G: Tensor, eta: Tensor, R: Tensor) -> CayleyRules:
    identity = torch.eye(R.shape[-1], dtype=R.dtype, device=R.device)
    return CayleyRules(G, eta.to(R), R, identity, torch)


def _step_rules(form: str, matrix: Tensor, c: Tensor | None, x: Tensor, eta: Tensor, m: Tensor) -> StepRules:
    def solve(matrix: Tensor, rows: Tensor) -> Tensor:
        # Not strict: an inf or NaN in a gradient must pass through, since loss scaling looks for it.
        return StepFunction.apply(matrix, None, rows, eta, form, False)[1]

    return StepRules(_FORMS[form], matrix, c, x, eta.to(m), m, torch, solve)


def _like(tensor: Tensor | None, model: Tensor) -> Tensor | None:
    """η may have another precision than the game, and may be on the host while the game is on a GPU."""
    return None if tensor is None else tensor.to(model)


def _save(ctx: FunctionCtx, *tensors: Tensor | None) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    # A tangent or cotangent that is zero then arrives as None, and costs no work.
    ctx.set_materialize_grads(False)


def full_precision(tensor: Tensor) -> torch.autocast:
    """A block in which ``torch.autocast`` does not turn products into 16-bit ones."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


def _is_last_derivative(*tensors: Tensor) -> bool:
    """Whether nothing will differentiate or map this backward pass, so that one opaque kernel may do all of it."""
    if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
        return False
    return all(forward_ad.unpack_dual(tensor).tangent is None for tensor in tensors)


@contextmanager
def _forward_rule(ctx: FunctionCtx) -> Iterator[list[Tensor]]:
    """The saved tensors, in a block whose arithmetic an outer forward mode can differentiate.

    PyTorch turns forward mode off inside a ``jvp`` method, so ``jacfwd(jacfwd(f))`` would be zero, in silence. It
    is safe to turn it back on once the tensors are rid of the tangents of this innermost level.
    """
    # The level is named, since torch.compile does not record the current one. PyTorch has no other than 0.
    primals = [None if each is None else forward_ad.unpack_dual(each, level=0).primal for each in ctx.saved_tensors]
    with forward_ad._set_fwd_grad_enabled(True), full_precision(primals[0]):
        yield primals


def _mapped_axis_first(
    tensors: Sequence[Tensor | None], in_dims: Sequence[int | None], ranks: Sequence[int]
) -> list[Tensor | None]:
    """Make the axis that ``vmap`` maps over into one more batch axis, before all those that the inputs have."""
    batch_ranks = [
        0 if tensor is None else tensor.ndim - rank - (axis is not None)
        for tensor, axis, rank in zip(tensors, in_dims, ranks, strict=True)
    ]
    aligned = []
    for tensor, axis, batch_rank in zip(tensors, in_dims, batch_ranks, strict=True):
        if tensor is not None and axis is not None:
            new_axes = (None,) * (max(batch_ranks) - batch_rank)
            tensor = tensor.movedim(axis, 0)[(slice(None), *new_axes)]
        aligned.append(tensor)
    return aligned
