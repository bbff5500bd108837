"""``cayley``, ``step`` and ``bilinear_step`` on tensors."""

from functools import reduce
from typing import TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from numerics import adapters
from numerics.torch.autograd import CayleyFunction, StepFunction
from refimpl._core import inputs
from refimpl.linear.batch import states_shape
from refimpl.linear.forms import GENERAL, TWO_PLAYERS

TensorLike: TypeAlias = Tensor | ArrayLike


def cayley(G: TensorLike, eta: TensorLike) -> Tensor:
    """:func:`refimpl.cayley` on tensors: R = (I + hG)⁻¹(I − hG), with h = η/2.

    Parameters
    ----------
    G : Tensor of shape (..., n, n)
        Skew matrices. A gradient in G is skew too.
    eta : float or Tensor
        The step size η > 0, which broadcasts against the batch dimensions.

    Returns
    -------
    Tensor of shape (..., n, n)
        In the precision and on the device of G.

    Examples
    --------
    >>> eta = torch.tensor(1.0, requires_grad=True)
    >>> R = cayley(torch.tensor([[0.0, 1], [-1, 0]]), eta)
    >>> R[1, 0].backward()
    >>> eta.grad
    tensor(0.4800)
    """
    (G,), dtype = _working_tensors(G=G)
    return _cayley(G, _tensor(eta, "eta")).to(dtype)


def step(G: TensorLike, c: TensorLike | None, x: TensorLike, eta: TensorLike) -> Tensor:
    """One implicit midpoint step on each game F(x) = Gx + c. The leading axes of all four inputs broadcast.

    Parameters
    ----------
    G : Tensor of shape (..., n, n)
        Skew matrices. A gradient in G is skew too.
    c : Tensor of shape (..., n), or None for zero
    x : Tensor of shape (..., n)
    eta : float or Tensor
        The step size η > 0.

    Returns
    -------
    Tensor of shape (..., n)
        The next states, in the widest precision of G, c and x.

    Examples
    --------
    >>> step(torch.tensor([[0.0, 1], [-1, 0]]), None, torch.tensor([1.0, 0]), eta=1)
    tensor([0.6000, 0.8000])
    """
    (G, c, x), dtype = _working_tensors(G=G, c=c, x=x)
    return _step(G, c, x, _tensor(eta, "eta"), GENERAL.name).to(dtype)


def bilinear_step(
    A: TensorLike, a: TensorLike | None, b: TensorLike | None, u: TensorLike, v: TensorLike, eta: TensorLike
) -> tuple[Tensor, Tensor]:
    """One step on min over u, max over v of uᵀAv + aᵀu + bᵀv. The leading axes of all six inputs broadcast.

    Parameters
    ----------
    A : Tensor of shape (..., p, q)
    a, b : Tensor of shapes (..., p) and (..., q), or None for zero
    u, v : Tensor of shapes (..., p) and (..., q)
    eta : float or Tensor
        The step size η > 0.

    Returns
    -------
    u_next, v_next : Tensor

    Examples
    --------
    >>> bilinear_step(torch.ones(1, 1), None, None, torch.ones(1), torch.zeros(1), eta=1)
    (tensor([0.6000]), tensor([0.8000]))
    """
    tensors, dtype = _working_tensors(A=A, a=a, b=b, u=u, v=v)
    payoff = tensors[0]
    c, x = adapters.joined_players(torch, *tensors)
    x_next = _step(payoff, c, x, _tensor(eta, "eta"), TWO_PLAYERS.name).to(dtype)
    p = payoff.shape[-2]
    return x_next[..., :p], x_next[..., p:]


# The front end of torch.compile refuses a Function that has a forward rule. It leaves these two to its back end.


@torch.compiler.allow_in_graph
def _cayley(G: Tensor, eta: Tensor) -> Tensor:
    inputs.require_square(tuple(G.shape))
    return CayleyFunction.apply(G, _widened(eta))


@torch.compiler.allow_in_graph
def _step(matrix: Tensor, c: Tensor | None, x: Tensor, eta: Tensor, form: str) -> Tensor:
    # Under vmap, the operator would see the mapped axis too, and might take it for one that is missing here.
    c_shape = None if c is None else tuple(c.shape)
    states_shape(adapters.FORMS[form], tuple(matrix.shape), c_shape, tuple(x.shape), tuple(eta.shape))
    return StepFunction.apply(matrix, c, x, _widened(eta), form, True)[0]


def _tensor(value: TensorLike, name: str) -> Tensor:
    """A dense tensor of floats. As in the core, integers and Python's numbers are taken in float64."""
    if isinstance(value, int | float):
        if not torch.compiler.is_compiling():
            return torch.scalar_tensor(float(value), dtype=torch.float64, device="cpu")
        # In a product, the number stays a variable. Otherwise each new value would be compiled anew.
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    if not isinstance(value, Tensor):
        return torch.tensor(inputs.real_array(value, name).copy())
    if value.layout != torch.strided:
        raise TypeError(f"{name} is sparse, but must be a dense tensor. Pass {name}.to_dense().")
    if value.is_complex():
        raise TypeError(f"{name} is complex ({value.dtype}), but games are real.")
    return value if value.is_floating_point() else value.double()


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _working_tensors(**values: TensorLike | None) -> tuple[list[Tensor], torch.dtype]:
    """The inputs in one precision, which is at least float32, and the dtype to which the result is rounded."""
    absent = [name for name in adapters.LINEAR_TERMS if values.get(name) is None]
    tensors = {name: _tensor(value, name) for name, value in values.items() if name not in absent}
    devices = {name: tensor.device for name, tensor in tensors.items()}
    if len(set(devices.values())) > 1:
        listed = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise ValueError(f"The inputs must be on one device, but {listed}.")
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors.values()])
    working = torch.promote_types(dtype, torch.float32)
    return [tensors[name].to(working) if name in tensors else None for name in values], dtype
