"""Training steps on our models against the same steps in eager PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from numerics.gan import GAN
from numerics.heads import Heads
from numerics.rnn import RNN
from refimpl import Midpoint
from refimpl.baselines import Adam

from .core import Plan
from .timing import Race

Losses = Callable[[list[torch.Tensor]], tuple[torch.Tensor, ...]]
ETA, PRODUCTS = 1e-3, 6


def _perceptron(parameters: list[torch.Tensor], a: torch.Tensor) -> torch.Tensor:
    for i, (W, b) in enumerate(zip(parameters[0::2], parameters[1::2], strict=True)):
        a = torch.addmm(b, functional.leaky_relu(a, 0.2) if i else a, W)
    return a


class _Peer:
    """Parameter tensors, the first ``split`` of them the first player's, and a loss for each player."""

    def __init__(self, x: np.ndarray, shapes: list[Any], split: int, losses: Losses) -> None:
        pieces = torch.tensor(x).split([int(np.prod(shape)) for shape in shapes])
        self.parameters = [p.reshape(shape).clone().requires_grad_() for p, shape in zip(pieces, shapes, strict=True)]
        self.players = [player for player in (self.parameters[:split], self.parameters[split:]) if player]
        self.losses, self.adam = losses, torch.optim.Adam(self.parameters, ETA, fused=True)
        self.x = torch.tensor(x)

    def gradients(self, graph: bool) -> list[torch.Tensor]:
        pairs = zip(self.losses(self.parameters), self.players, strict=True)
        return [g for loss, own in pairs for g in torch.autograd.grad(loss, own, retain_graph=True, create_graph=graph)]

    def adam_step(self) -> torch.Tensor:
        for parameter, gradient in zip(self.parameters, self.gradients(False), strict=True):
            parameter.grad = gradient.contiguous()
        self.adam.step()
        return self.parameters[0].detach().ravel()[:32]

    def midpoint_step(self, h: float) -> torch.Tensor:
        """GMRES on the cross blocks of a zero-sum game, each of which is one double backward."""
        F, cut = _flat(self.gradients(True)), sum(p.numel() for p in self.players[0])
        length = F.detach().norm()
        basis, H = F.new_empty(PRODUCTS + 1, len(F)), F.new_zeros(PRODUCTS + 1, PRODUCTS)
        basis[0] = F.detach() / length
        for j in range(PRODUCTS):
            first = torch.autograd.grad(F[cut:], self.players[0], basis[j, cut:], retain_graph=True)
            second = torch.autograd.grad(F[:cut], self.players[1], basis[j, :cut], retain_graph=True)
            w = -_flat([*first, *second])
            H[: j + 1, j] = overlaps = basis[: j + 1] @ w
            w = torch.addmv(w, basis[: j + 1].T, overlaps, alpha=-1)
            H[j + 1, j] = w.norm()
            torch.div(w, H[j + 1, j], out=basis[j + 1])
        identity = torch.eye(PRODUCTS + 1, PRODUCTS)
        y = torch.linalg.lstsq(identity + h * H, length * identity[:, :1]).solution[:, 0]
        return torch.addmv(self.x, basis[:-1].T, y, alpha=-2 * h)


def _flat(tensors: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _adam_race(case: str, x: np.ndarray, batch: Callable[[], Any], peer: _Peer, backend: str) -> Race:
    """The first steps are compared. Ours starts from the same x each time, so it checks one step of the peer's."""
    optimizer = Adam(ETA, average=None, backend=backend)
    return Race("Adam step", case, lambda: optimizer.step(x, batch().field)[:32], {"torch": peer.adam_step}, 1e-4, 1)


def _gan_races(case: str, generator: tuple[int, ...], discriminator: tuple[int, ...], backend: str) -> Iterator[Race]:
    rng, model = np.random.default_rng(0), GAN(generator, discriminator, zero_sum=True, backend=backend)
    real, noise = rng.random((128, discriminator[0]), np.float32), rng.standard_normal((128, generator[0]), np.float32)
    shapes = [shape for i, o in model.generator.shapes + model.discriminator.shapes for shape in ((i, o), (o,))]
    split, x = 2 * len(model.generator.shapes), model.initial(0)

    def losses(parameters: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        fake = _perceptron(parameters[:split], torch.from_numpy(noise)).sigmoid()
        on_fake = functional.softplus(_perceptron(parameters[split:], fake)).mean()
        return -on_fake, on_fake + functional.softplus(-_perceptron(parameters[split:], torch.from_numpy(real))).mean()

    yield _adam_race(case, x, lambda: model.on(real, noise), _Peer(x, shapes, split, losses), backend)
    optimizer, peer = (
        Midpoint(2.0, control=False, truncate=PRODUCTS, average=None, backend=backend),
        _Peer(x, shapes, split, losses),
    )

    def ours() -> np.ndarray:
        batch = model.on(real, noise)
        return optimizer.step(x, batch.field, batch.coupling)

    yield Race(f"Midpoint step, {PRODUCTS} products", case, ours, {"torch": lambda: peer.midpoint_step(1.0)}, 1e-5, 2)


def _rnn_race(backend: str) -> Race:
    rng, model = np.random.default_rng(0), RNN(2, backend=backend)
    sequences, targets, x = rng.standard_normal((50, 20, 2)), rng.standard_normal(50), model.initial(0)

    def losses(parameters: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        W, U, b, w, offset = parameters
        weights = [U.T, W.T, b, torch.zeros_like(b)]
        state = torch.rnn_tanh(
            torch.from_numpy(sequences), b.new_zeros(1, 50, 32), weights, True, 1, 0.0, True, False, True
        )[1]
        return (functional.mse_loss(state[0] @ w + offset, torch.from_numpy(targets)) / 2,)

    peer = _Peer(x, [(32, 32), (2, 32), (32,), (32,), (1,)], 5, losses)
    return _adam_race("RNN", x, lambda: model.on(sequences, targets), peer, backend)


def _heads_race(backend: str) -> Race:
    rng = np.random.default_rng(0)
    arrays = *rng.standard_normal((2, 5000, 128)), rng.standard_normal(5000)
    model, rows, x = Heads(*arrays, backend=backend), rng.permutation(5000)[:250], rng.standard_normal(256)

    def losses(parameters: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        phi, psi, y = (torch.from_numpy(array)[torch.from_numpy(rows)] for array in arrays)
        value = ((y - phi @ parameters[0]) * (psi @ parameters[1])).mean()
        return value, -value

    return _adam_race("heads", x, lambda: model.on(rows), _Peer(x, [(128,), (128,)], 1, losses), backend)


def training(plan: Plan) -> Iterator[Race]:
    yield from _gan_races("mixture GAN", (8, 64, 64, 2), (2, 64, 64, 1), plan.backend)
    yield _rnn_race(plan.backend)
    yield _heads_race(plan.backend)
    if not plan.quick:
        yield from _gan_races("MNIST GAN", (32, 256, 256, 784), (784, 256, 256, 1), plan.backend)
