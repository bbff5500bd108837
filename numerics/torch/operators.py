"""The core's calls as operators of PyTorch, which ``torch.compile`` keeps whole in its graph.

Each has a function that computes, and one that gives only the shapes of the results, for tracing. They take
float32 or float64 tensors and have no derivatives. ``autograd.py`` adds those.
"""

import torch
from torch import Tensor

import refimpl
from numerics import adapters
from numerics.torch.sharing import as_array, as_tensor, backend_for, on_stream_of
from numerics.torch.threads import blas_threads_for
from refimpl.linear.batch import common_batch, next_states, states_shape

_LIBRARY = torch.library.Library("cayley_midpoint", "DEF")


def _cayley(G: Tensor, eta: Tensor) -> Tensor:
    with on_stream_of(G), blas_threads_for(G.shape[-1]):
        stack = as_array(G)
        return as_tensor(refimpl.cayley(stack, as_array(eta), backend=backend_for(stack)))


def _cayley_shape(G: Tensor, eta: Tensor) -> Tensor:
    batch = common_batch({"G": tuple(G.shape[:-2]), "eta": tuple(eta.shape)})
    return G.new_empty((*batch, *G.shape[-2:]))


def _cayley_gradient(G: Tensor, eta: Tensor, R: Tensor, cotangent: Tensor) -> Tensor:
    with on_stream_of(G), blas_threads_for(G.shape[-1]):
        stack = as_array(G)
        gradient = adapters.cayley_gradient(stack, as_array(eta), as_array(R), as_array(cotangent), backend_for(stack))
        return as_tensor(gradient).contiguous()


def _cayley_gradient_shape(G: Tensor, eta: Tensor, R: Tensor, cotangent: Tensor) -> Tensor:
    return G.new_empty(G.shape)


def _step(matrix: Tensor, c: Tensor | None, x: Tensor, eta: Tensor, form: str, strict: bool) -> tuple[Tensor, Tensor]:
    """x⁺ and m. Unless it is ``strict``, bad input gives NaN in place of an error."""
    compute = next_states if strict else adapters.step_or_nan
    with on_stream_of(matrix), blas_threads_for(x.shape[-1]):
        stack = as_array(matrix)
        offset = None if c is None else as_array(c)
        x_next, m = compute(adapters.FORMS[form], stack, offset, as_array(x), as_array(eta), backend_for(stack))
        return as_tensor(x_next), as_tensor(m)


def _step_shape(
    matrix: Tensor, c: Tensor | None, x: Tensor, eta: Tensor, form: str, strict: bool
) -> tuple[Tensor, Tensor]:
    c_shape = None if c is None else tuple(c.shape)
    shape = states_shape(adapters.FORMS[form], tuple(matrix.shape), c_shape, tuple(x.shape), tuple(eta.shape))
    return x.new_empty(shape), x.new_empty(shape)


def _skew_outer_products(left: Tensor, right: Tensor) -> Tensor:
    with on_stream_of(left):
        rows = as_array(left)
        return as_tensor(adapters.skew_outer_products(rows, as_array(right), backend_for(rows))).contiguous()


def _skew_outer_products_shape(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty((*left.shape, left.shape[-1]))


for _name, _compute, _shape in (
    ("cayley", _cayley, _cayley_shape),
    ("cayley_gradient", _cayley_gradient, _cayley_gradient_shape),
    ("step", _step, _step_shape),
    ("skew_outer_products", _skew_outer_products, _skew_outer_products_shape),
):
    # The core reads results on the host to choose its next move, which a CUDA graph cannot record.
    _schema = torch.library.infer_schema(_compute, mutates_args=(), op_name=_name)
    _LIBRARY.define(_schema, tags=[torch.Tag.cudagraph_unsafe])
    _LIBRARY.impl(_name, _compute, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cayley_midpoint::{_name}", _shape, lib=_LIBRARY)

cayley = torch.ops.cayley_midpoint.cayley.default
cayley_gradient = torch.ops.cayley_midpoint.cayley_gradient.default
step = torch.ops.cayley_midpoint.step.default
skew_outer_products = torch.ops.cayley_midpoint.skew_outer_products.default
