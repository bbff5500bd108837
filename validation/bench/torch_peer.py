"""The training steps of the benchmark as a user would write them in eager PyTorch."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch.nn import functional

from numerics.mlp import SLOPE
from refimpl._core.arrays import Array

Losses: TypeAlias = Callable[[list[torch.Tensor]], tuple[torch.Tensor, ...]]
"""From all the parameters to each player's loss."""


def _flat(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _perceptron(parameters: list[torch.Tensor], a: torch.Tensor) -> torch.Tensor:
    """The parameters are W and b of each layer in turn."""
    for layer, (W, b) in enumerate(zip(parameters[0::2], parameters[1::2], strict=True)):
        if layer > 0:
            a = functional.leaky_relu(a, SLOPE)
        a = torch.addmm(b, a, W)
    return a


def gan_losses(real: Array, noise: Array, generator_tensors: int) -> Losses:
    """The zero-sum losses of a generator and a discriminator."""

    def losses(parameters: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        generator = parameters[:generator_tensors]
        discriminator = parameters[generator_tensors:]
        fake = _perceptron(generator, torch.from_numpy(noise)).sigmoid()
        on_fake = functional.softplus(_perceptron(discriminator, fake)).mean()
        on_real = functional.softplus(-_perceptron(discriminator, torch.from_numpy(real))).mean()
        return -on_fake, on_fake + on_real

    return losses


def rnn_losses(sequences: Array, targets: Array) -> Losses:
    """Half the mean squared error, by the kernel behind ``torch.nn.RNN``."""

    def losses(parameters: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        W, U, b, w, offset = parameters
        _, last_state = torch.rnn_tanh(
            torch.from_numpy(sequences),
            hx=b.new_zeros(1, len(sequences), len(b)),
            params=[U.T, W.T, b, torch.zeros_like(b)],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=True,
            bidirectional=False,
            batch_first=True,
        )
        forecasts = last_state[0] @ w + offset
        return (functional.mse_loss(forecasts, torch.from_numpy(targets)) / 2,)

    return losses


def heads_losses(arrays: Sequence[Array], examples: Array) -> Losses:
    """The game of two linear heads, on some examples of the arrays φ, ψ and y."""

    def losses(parameters: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        u, v = parameters
        phi, psi, y = (torch.from_numpy(array)[torch.from_numpy(examples)] for array in arrays)
        value = ((y - phi @ u) * (psi @ v)).mean()
        return value, -value

    return losses


class Peer:
    """A model's parameters x as tensors of these shapes, of which the ``first`` so many are the first player's."""

    def __init__(self, x: Array, shapes: Sequence[tuple[int, ...]], first: int, losses: Losses, eta: float) -> None:
        self.x = torch.tensor(x)
        self.parameters = []
        for piece, shape in zip(self.x.split([math.prod(shape) for shape in shapes]), shapes, strict=True):
            self.parameters.append(piece.reshape(shape).clone().requires_grad_())
        self.players = [self.parameters[:first]]
        if first < len(shapes):
            self.players.append(self.parameters[first:])
        self.losses = losses
        self.adam = torch.optim.Adam(self.parameters, eta, fused=True)

    def _field(self, differentiable: bool) -> list[torch.Tensor]:
        """Each player's gradient of its own loss."""
        gradients: list[torch.Tensor] = []
        for loss, own in zip(self.losses(self.parameters), self.players, strict=True):
            gradients += torch.autograd.grad(loss, own, retain_graph=True, create_graph=differentiable)
        return gradients

    def adam_step(self) -> torch.Tensor:
        """Take a step of Adam, and return the first tensor of the parameters, flat."""
        for parameter, gradient in zip(self.parameters, self._field(differentiable=False), strict=True):
            parameter.grad = gradient.contiguous()
        self.adam.step()
        return self.parameters[0].detach().ravel()

    def midpoint_step(self, eta: float, products: int) -> torch.Tensor:
        """x − η(I + hJ)⁻¹F, by so many products of GMRES. J is the cross blocks of a zero-sum game's Jacobian."""
        F = _flat(self._field(differentiable=True))
        p = sum(parameter.numel() for parameter in self.players[0])
        F_norm = F.detach().norm()

        # Arnoldi's process gives orthonormal rows V, and a Hessenberg matrix H with J V[:-1]ᵀ = Vᵀ H.
        V = F.new_empty(products + 1, len(F))
        H = F.new_zeros(products + 1, products)
        V[0] = F.detach() / F_norm
        for j in range(products):
            # Backpropagation multiplies by Jᵀ, which for these blocks is −J.
            first = torch.autograd.grad(F[p:], self.players[0], V[j, p:], retain_graph=True)
            second = torch.autograd.grad(F[:p], self.players[1], V[j, :p], retain_graph=True)
            w = -_flat([*first, *second])
            inner_products = V[: j + 1] @ w
            w = torch.addmv(w, V[: j + 1].T, inner_products, alpha=-1)
            H[: j + 1, j] = inner_products
            H[j + 1, j] = w.norm()
            torch.div(w, H[j + 1, j], out=V[j + 1])

        identity = torch.eye(products + 1, products)
        y = torch.linalg.lstsq(identity + eta / 2 * H, F_norm * identity[:, :1]).solution[:, 0]
        return torch.addmv(self.x, V[:-1].T, y, alpha=-eta)
