"""Training steps on our models, against the same steps in eager PyTorch. The sizes are those of the experiments."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from numerics.gan import GAN
from numerics.heads import Heads
from numerics.rnn import RNN
from refimpl import Midpoint
from refimpl._core.arrays import Array
from refimpl.baselines import Adam
from validation.bench.plan import Plan
from validation.bench.timing import Race

if TYPE_CHECKING:
    from validation.bench.torch_peer import Peer

PRODUCTS = 6
ADAM = "Adam step"
MIDPOINT = f"Midpoint step, {PRODUCTS} products"

ADAM_ETA = 1e-3
MIDPOINT_ETA = 2.0
"""So h = 1. At Adam's η the Jacobian would hardly enter the answers that are compared."""

COMPARED = 32
"""Adam's steps are compared on the first so many parameters, which lie in the peer's first tensor."""


def _adam_race(case: str, x: Array, field: Callable[[Array], Array], peer: "Peer", backend: str) -> Race:
    """``field`` sets up its minibatch in each call. Only first steps are compared, since the peer moves on."""
    optimizer = Adam(ADAM_ETA, average=None, backend=backend)
    return Race(
        group=ADAM,
        case=case,
        ours=lambda: optimizer.step(x, field)[:COMPARED],
        peers={"torch": lambda: peer.adam_step()[:COMPARED]},
        tolerance=1e-4,
        target=1,
    )


def _gan_races(case: str, generator: tuple[int, ...], discriminator: tuple[int, ...], backend: str) -> Iterator[Race]:
    from validation.bench.torch_peer import Peer, gan_losses

    examples = 128
    rng = np.random.default_rng(0)
    real = rng.random((examples, discriminator[0]), np.float32)
    noise = rng.standard_normal((examples, generator[0]), np.float32)
    model = GAN(generator, discriminator, zero_sum=True, backend=backend)
    x = model.initial(0)

    shapes: list[tuple[int, ...]] = []
    for inputs, outputs in model.generator.shapes + model.discriminator.shapes:
        shapes += [(inputs, outputs), (outputs,)]
    first = 2 * len(model.generator.shapes)
    losses = gan_losses(real, noise, first)
    peer = Peer(x, shapes, first, losses, ADAM_ETA)
    yield _adam_race(case, x, lambda x: model.on(real, noise).field(x), peer, backend)

    unmoved_peer = Peer(x, shapes, first, losses, ADAM_ETA)
    optimizer = Midpoint(MIDPOINT_ETA, control=False, truncate=PRODUCTS, average=None, backend=backend)

    def ours() -> Array:
        batch = model.on(real, noise)
        return optimizer.step(x, batch.field, batch.coupling)

    yield Race(
        group=MIDPOINT,
        case=case,
        ours=ours,
        peers={"torch": lambda: unmoved_peer.midpoint_step(MIDPOINT_ETA, PRODUCTS)},
        tolerance=1e-5,
        target=2,
    )


def _rnn_race(backend: str) -> Race:
    from validation.bench.torch_peer import Peer, rnn_losses

    examples = 50
    length = 20
    inputs = 2
    rng = np.random.default_rng(0)
    sequences = rng.standard_normal((examples, length, inputs))
    targets = rng.standard_normal(examples)
    model = RNN(inputs, backend=backend)
    x = model.initial(0)

    hidden = model.hidden
    shapes = [(hidden, hidden), (inputs, hidden), (hidden,), (hidden,), (1,)]
    peer = Peer(x, shapes, len(shapes), rnn_losses(sequences, targets), ADAM_ETA)
    return _adam_race("RNN", x, lambda x: model.on(sequences, targets).field(x), peer, backend)


def _heads_race(backend: str) -> Race:
    from validation.bench.torch_peer import Peer, heads_losses

    examples = 5000
    features = 128
    rng = np.random.default_rng(0)
    phi, psi = rng.standard_normal((2, examples, features))
    y = rng.standard_normal(examples)
    minibatch = rng.permutation(examples)[:250]
    x = rng.standard_normal(2 * features)
    model = Heads(phi, psi, y, backend=backend)

    peer = Peer(x, [(features,), (features,)], 1, heads_losses((phi, psi, y), minibatch), ADAM_ETA)
    return _adam_race("heads", x, lambda x: model.on(minibatch).field(x), peer, backend)


def races(plan: Plan) -> Iterator[Race]:
    # PyTorch is optional, which is why each race imports its own peer.
    if not find_spec("torch"):
        return
    yield from _gan_races("mixture GAN", (8, 64, 64, 2), (2, 64, 64, 1), plan.backend)
    yield _rnn_race(plan.backend)
    yield _heads_race(plan.backend)
    if not plan.quick:
        yield from _gan_races("MNIST GAN", (32, 256, 256, 784), (784, 256, 256, 1), plan.backend)
