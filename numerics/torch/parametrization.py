"""Orthogonal weights, for ``torch.nn.utils.parametrize``."""

import torch
from torch import Tensor

from numerics.torch.autograd import full_precision
from numerics.torch.functions import cayley


class Cayley(torch.nn.Module):
    """Keeps a weight orthogonal: its columns are orthonormal, or its rows if it has fewer of those.

    The weight is the first columns of B·cayley(G, 1). The trained parameter holds the entries of the skew G below
    its diagonal, and starts at zero. The *base* B is a fixed orthogonal matrix whose first columns are the weight at
    the start. That is the orthogonal matrix nearest to the layer's initial weight, or to one that is assigned later.

    A weight with more than two axes is a batch of matrices. One of p × q costs a transform of size max(p, q).

    Examples
    --------
    >>> layer = torch.nn.Linear(3, 5)
    >>> _ = torch.nn.utils.parametrize.register_parametrization(layer, "weight", Cayley())
    >>> torch.allclose(layer.weight.T @ layer.weight, torch.eye(3), atol=1e-5)
    True

    References
    ----------
    M. Lezcano-Casado, Trivializations for gradient-based optimization on manifolds, NeurIPS 2019, for the base.
    """

    base: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("base", None)

    def forward(self, parameter: Tensor) -> Tensor:
        """The weight, in the shape and precision of the parameter."""
        tall = _tall(parameter)
        rows, columns = tall.shape[-2:]
        lower = torch.nn.functional.pad(tall, (0, rows - columns)).tril(-1)
        weight = cayley(lower - lower.mT, 1.0)[..., :columns]
        if self.base is not None:
            with full_precision(weight):
                weight = self.base.to(weight.dtype) @ weight
        return (weight.mT if _is_wide(parameter) else weight).to(parameter.dtype)

    @torch.no_grad()
    def right_inverse(self, weight: Tensor) -> Tensor:
        """Move the base to the orthogonal matrix nearest to ``weight``. The parameter that gives it is zero."""
        tall = _tall(weight).double()
        columns = tall.shape[-1]
        # With weight = UΣVᵀ, the nearest one is UVᵀ. The further columns of a full U complete it to a square.
        base, _, Vt = torch.linalg.svd(tall, full_matrices=True)
        base[..., :columns] = base[..., :columns] @ Vt
        self.base = base.to(torch.promote_types(weight.dtype, torch.float32)).contiguous()
        return torch.zeros_like(weight)


def _is_wide(weight: Tensor) -> bool:
    return weight.shape[-2] < weight.shape[-1]


def _tall(weight: Tensor) -> Tensor:
    """The weight or its transpose, in at least float32."""
    if weight.ndim < 2 or not weight.is_floating_point():
        raise ValueError(
            f"Cayley needs a real matrix, or a batch of them, but got {weight.dtype} of shape {tuple(weight.shape)}."
        )
    tall = weight.mT if _is_wide(weight) else weight
    return tall.to(torch.promote_types(weight.dtype, torch.float32))
