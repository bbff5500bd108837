"""The core's midpoint optimiser as a ``torch.optim.Optimizer``."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

import refimpl
from numerics.torch.closure import Closure, ClosureGame, Losses
from numerics.torch.parameters import FlatParameters, GroupRates
from numerics.torch.replay import Generator, Replay
from numerics.torch.sharing import on_stream_of
from numerics.torch.threads import SERIAL_BLAS
from refimpl.optim.metrics import MetricOption
from refimpl.optim.networks.midpoint import DEFAULT_CEILING, NetworkOptions
from refimpl.optim.optimizer import Optimizer, Report, SharedOptions

Group: TypeAlias = dict[str, Any]
"""A parameter group, as PyTorch has them."""

Player: TypeAlias = Module | Tensor | Iterable[Module | Tensor | tuple[str, Tensor] | Group]

PLAYERS = ("first", "second")

_KEY = "midpoint"
"""Where ``state_dict()["state"]`` holds the core's state, which belongs to no single parameter."""


class CoreOptions(SharedOptions, total=False):
    """The options of :class:`refimpl.Midpoint`."""

    control: bool
    tolerance: float
    newton: bool
    metric: MetricOption
    decay: float
    restart: bool
    truncate: int | None
    rtol: float | None
    max_calls: int


class Midpoint(torch.optim.Optimizer):
    """:class:`refimpl.Midpoint` for a PyTorch loop, with the field and exact Jacobian products from autograd.

    Parameters
    ----------
    first, second : Module, or an iterable of modules, parameters or parameter groups
        The two players. With ``second=None``, the loss is simply minimised.
    lr : float
        The largest step size η allowed. A parameter group may have its own, and a scheduler may change it.
    generators : sequence of torch.Generator or numpy.random.Generator
        Those that the closure draws from, to be replayed within a step. The global ones always are.
    **options
        Those of :class:`refimpl.Midpoint`, which apply to all groups.

    Attributes
    ----------
    last : Report or None
        What the latest step did. Its ``eta`` refers to the group with the largest ``lr``.

    Examples
    --------
    For min over u, max over v of uv, a step turns (u, v) about zero, by a right angle at η = 2.

    >>> u = torch.tensor(3.0, requires_grad=True)
    >>> v = torch.tensor(1.0, requires_grad=True)
    >>> optimizer = Midpoint([u], [v], lr=2.0)
    >>> optimizer.step(lambda: u * v)
    tensor(3.)
    >>> with optimizer.averaged():
    ...     print(f"{u:.4f} {v:.4f}")
    1.0000 2.0000
    """

    def __init__(
        self,
        first: Player,
        second: Player | None = None,
        lr: float = 1.0,
        *,
        generators: Sequence[Generator] = (),
        **options: Unpack[CoreOptions],
    ) -> None:
        self._options: dict[str, Any] = dict(options)
        self._trained: list[int] = []
        self._generators = list(generators)
        self._modules: list[Module] = []
        self._averaging = False
        groups = self._groups(first, "first")
        if second is not None:
            groups += self._groups(second, "second")
        super().__init__(groups, {"lr": lr, "player": "first"})
        self._core = self._new_core(self._trained)
        self._core.eta = float(lr)

    @staticmethod
    def for_networks(
        first: Player,
        second: Player,
        lr: float = DEFAULT_CEILING,
        *,
        generators: Sequence[Generator] = (),
        **options: Unpack[NetworkOptions],
    ) -> "Midpoint":
        """:meth:`refimpl.Midpoint.for_networks` for a generator and a discriminator. Its defaults need no tuning.

        A step calls the closure once. Every weight of ``first`` with two or more axes gets curvature, which covers
        linear, convolutional and transposed convolutional layers.

        Parameters
        ----------
        first, second, generators
            As for ``Midpoint``.
        lr : float
            The largest step size allowed, which is about how far each parameter moves.
        **options
            Those of :meth:`refimpl.Midpoint.for_networks`, such as ``coupling="product"``.

        Examples
        --------
        >>> generator, critic = torch.nn.Linear(2, 3), torch.nn.Linear(3, 1)
        >>> optimizer = Midpoint.for_networks(generator, critic)
        >>> loss = optimizer.step(lambda: critic(torch.ones(3)) - critic(generator(torch.randn(8, 2))).mean())
        >>> optimizer.last.field_calls
        1
        """
        from numerics.torch.networks import NetworkMidpoint  # It is a subclass of this one.

        return NetworkMidpoint(first, second, lr, generators=generators, **options)

    # What ``for_networks`` does in another way.

    def _trainable(self) -> list[int]:
        """The parameters that make up x, in order, by their index among all."""
        return [index for index, (tensor, _) in enumerate(self._entries()) if tensor.requires_grad]

    def _new_core(self, trained: Sequence[int]) -> Optimizer:
        core = refimpl.Midpoint(0.0, **self._options)
        core.metric = GroupRates(core.metric)
        return core

    def _set_shares(self, core: Optimizer, shares: Sequence[float], parameters: FlatParameters) -> None:
        """Tell the core each parameter's learning rate, as a share of the largest."""
        assert isinstance(core, refimpl.Midpoint)
        assert isinstance(core.metric, GroupRates)
        # A parameter whose rate is zero has a zero field, so any share will do.
        core.metric.shares = parameters.spread([share or 1.0 for share in shares])

    _game: type[ClosureGame] = ClosureGame

    def _groups(self, given: Player, player: str) -> list[Group]:
        if not isinstance(given, Tensor | Module | Iterable) or isinstance(given, set):
            raise TypeError(f"{player} must be a module or a list of parameters, not {type(given).__name__}.")
        items = [given] if isinstance(given, Tensor | Module | dict) else list(given)
        groups = [{**item, "player": player} for item in items if isinstance(item, dict)]
        loose = []
        for item in items:
            if isinstance(item, Module):
                self._modules.append(item)
                loose += item.parameters()
            elif not isinstance(item, dict):
                loose.append(item)
        if loose:
            # Modules may share a parameter. As keys, tensors are compared by identity.
            groups.insert(0, {"params": list(dict.fromkeys(loose)), "player": player})
        if not groups:
            raise ValueError(f"{player} has no parameters. If it is an iterator, it may have been used up.")
        return groups

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters. Besides "params", a group may have an "lr", and a "player" that is "first" or "second"."""
        if param_group.get("player", "first") not in PLAYERS:
            raise ValueError(f"A group's player must be 'first' or 'second', not {param_group['player']!r}.")
        for name in (*CoreOptions.__annotations__, *NetworkOptions.__annotations__, "weight_decay"):
            if name in param_group:
                raise ValueError(
                    f"A group cannot set {name}. Options apply to the whole optimiser, and a penalty goes in the loss."
                )
        super().add_param_group(param_group)

    @property
    def last(self) -> Report | None:
        return self._core.last

    def step(self, closure: Closure, *, outputs: Callable[[], Tensor] | None = None) -> Losses:
        """Take one step. If it raises, the parameters, the buffers and the optimiser are as they were before.

        Parameters
        ----------
        closure : callable
            Returns one loss, which ``first`` minimises and ``second`` maximises, or a pair with each player's loss.
            It is called several times, on the same random numbers. It must not call ``backward``.
        outputs : callable, optional
            Returns a network's outputs on a few examples. The step then only has to keep those near linear.

        Returns
        -------
        Tensor or tuple of Tensor
            What the closure gave before the step, detached.

        Raises
        ------
        refimpl.NonFiniteError, refimpl.ConvergenceError
            As for :class:`refimpl.Midpoint`.
        """
        if not callable(closure):
            raise TypeError(f"step needs a function that computes the loss, not a {type(closure).__name__}.")
        if self._averaging:
            raise RuntimeError("The parameters hold their average. Take steps outside the averaged() block.")
        entries = self._entries()
        trained = self._trainable()
        if not trained:
            raise ValueError("Every parameter is frozen. Set requires_grad on those to be trained.")
        # The core's state is about one vector x. If other parameters now make up x, it starts afresh.
        core = self._core if trained == self._trained else self._new_core(trained)
        parameters = FlatParameters([entries[index][0] for index in trained])
        groups = [entries[index][1] for index in trained]
        rates = [_rate(group) for group in groups]
        players = [group["player"] if rate else None for group, rate in zip(groups, rates, strict=True)]

        with on_stream_of(parameters.tensors[0]), SERIAL_BLAS:
            core.eta = max(rates)
            self._set_shares(core, [rate and rate / max(rates) for rate in rates], parameters)
            replay = Replay(self._modules, self._generators)
            game = self._game(closure, parameters, players, replay)
            watched = None if outputs is None else partial(game.outputs, outputs)
            try:
                x_next = core.step(game.x, game.field, game, outputs=watched)
            except BaseException:
                parameters.visit(game.x)
                replay.rewind()
                raise
            parameters.write(x_next)
        self._core = core
        self._trained = trained
        return game.losses

    def _entries(self) -> list[tuple[Tensor, Group]]:
        return [(tensor, group) for group in self.param_groups for tensor in group["params"]]

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside this block, the parameters hold the average of the steps' midpoints, which is the result to use.

        Before the first step they stay as they are. Buffers are not averaged.
        """
        if self._core.options["average"] is None:
            raise RuntimeError("This optimiser keeps no average, since it was made with average=None.")
        if not self._core.steps or self._averaging:
            yield
            return
        entries = self._entries()
        parameters = FlatParameters([entries[index][0] for index in self._trained])
        on_stream = partial(on_stream_of, parameters.tensors[0])
        with on_stream():
            iterate = parameters.read()
            average = self._core.average
            assert average is not None
            parameters.write(average)
        self._averaging = True
        try:
            yield
        finally:
            self._averaging = False
            with on_stream():
                parameters.write(iterate)

    def state_dict(self) -> dict[str, Any]:
        """The groups and the core's state, as tensors and plain values, which ``torch.load`` accepts by default."""
        saved = super().state_dict()
        core = {name: _plain(array) for name, array in self._core.state().items()}
        saved["state"][_KEY] = core | {"trained": list(self._trained)}
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume exactly. A state that was saved with other options or other parameters is refused."""
        if _KEY not in state_dict["state"]:
            raise ValueError(
                "This is not a state of numerics.torch.Midpoint. Load it into the optimiser that saved it."
            )
        saved = dict(state_dict["state"][_KEY])
        trained = list(saved.pop("trained"))
        sizes = {index: tensor.numel() for index, (tensor, _) in enumerate(self._entries())}
        size = sum(sizes.get(index, 0) for index in trained)
        if saved["steps"] and int(saved["shape"]) != size:
            raise ValueError(f"This state is of {int(saved['shape'])} trained numbers, but the parameters have {size}.")
        core = self._new_core(trained)
        core.restore(
            {name: value.cpu().numpy() if isinstance(value, Tensor) else value for name, value in saved.items()}
        )
        super().load_state_dict({**state_dict, "state": {}})
        self._core = core
        self._trained = trained

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch pickles and copies only the attributes that it knows."""
        own = ("_options", "_core", "_trained", "_generators", "_modules", "_averaging")
        return super().__getstate__() | {name: getattr(self, name) for name in own}


def _rate(group: Group) -> float:
    rate = float(group["lr"])
    if not 0 <= rate < np.inf:
        raise ValueError(f"lr must be finite and not negative, but is {rate}.")
    return rate


def _plain(array: np.ndarray) -> Tensor | str:
    return str(array) if array.dtype.kind == "U" else torch.from_numpy(array)
