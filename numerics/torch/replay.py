"""Making a closure one fixed function of the parameters, for the length of a step.

A closure also reads and moves other state: random generators, and buffers such as BatchNorm's statistics. Its first
call moves them as usual. Every later call starts from where the first one started, and leaves no trace.
"""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

Generator: TypeAlias = torch.Generator | np.random.Generator

Restore: TypeAlias = Callable[[], object]
"""Puts one piece of state back to what it was when this function was made."""


class Replay:
    """The state before and after the first call of one step."""

    def __init__(self, modules: Sequence[Module], generators: Sequence[Generator]) -> None:
        self._generators = generators
        self._buffers: dict[tuple[Module, str], tuple[Tensor, Tensor]] = {}
        self._before = _random_states(generators)
        self._after: list[Restore] = []
        self._thread = threading.get_ident()
        for module in modules:
            for part in module.modules():
                self._note_buffers(part)

    @contextmanager
    def first_call(self) -> Iterator[None]:
        # The optimiser may have been given bare parameters, so modules are also found as they run.
        hook = torch.nn.modules.module.register_module_forward_pre_hook(self._note_buffers)
        try:
            yield
        finally:
            hook.remove()
            self._after = _random_states(self._generators)
            for (module, name), (buffer, values) in self._buffers.items():
                self._before.append(partial(_set_buffer, module, name, buffer, values))
                # A buffer that has not moved here may still move at other parameters, as a spectral norm's does.
                now = getattr(module, name)
                values_now = values if torch.equal(now, values) else now.detach().clone()
                self._after.append(partial(_set_buffer, module, name, now, values_now))

    @contextmanager
    def later_call(self) -> Iterator[None]:
        self.rewind()
        try:
            yield
        finally:
            for restore in self._after:
                restore()

    def rewind(self) -> None:
        """Go back to the state before the step."""
        for restore in self._before:
            restore()

    def _note_buffers(self, module: Module, _: object = None) -> None:
        # The hook is global, and the modules that other threads run are none of this step's business.
        if threading.get_ident() != self._thread:
            return
        for name, buffer in module.named_buffers(recurse=False):
            comparable = buffer.layout == torch.strided and not torch.nn.parameter.is_lazy(buffer)
            if comparable and (module, name) not in self._buffers:
                self._buffers[module, name] = (buffer, buffer.detach().clone())


def _set_buffer(module: Module, name: str, buffer: Tensor, values: Tensor) -> None:
    if not torch.equal(buffer, values):
        # Through ``data``, so that the graph of the first call, which may hold the buffer, stays valid.
        buffer.data.copy_(values)
    if getattr(module, name) is not buffer:
        setattr(module, name, buffer)


def _random_states(generators: Sequence[Generator]) -> list[Restore]:
    """Of the global generators of PyTorch, NumPy and Python, and of those given."""
    restores: list[Restore] = [
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(np.random.set_state, np.random.get_state(legacy=False)),  # noqa: NPY002
        partial(random.setstate, random.getstate()),
    ]
    if torch.cuda.is_initialized():
        restores.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    for generator in generators:
        if isinstance(generator, np.random.Generator):
            restores.append(partial(setattr, generator.bit_generator, "state", generator.bit_generator.state))
        else:
            restores.append(partial(generator.set_state, generator.get_state()))
    return restores
