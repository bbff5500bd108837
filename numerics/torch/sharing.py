"""Tensors as NumPy or CuPy arrays in the same memory, and back."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from numerics import adapters
from refimpl._core.arrays import Array, on_device
from refimpl.backend import Backend, resolve


def as_array(tensor: Tensor) -> Array:
    """A view of the tensor. For a CUDA tensor, call it inside ``on_stream_of``."""
    if tensor.is_cuda:
        return resolve("cupy").xp.from_dlpack(tensor.detach())
    return tensor.detach().numpy()


def as_tensor(array: Array) -> Tensor:
    """A view of the array, which it keeps alive."""
    return torch.from_dlpack(array) if on_device(array) else torch.from_numpy(array)


def backend_for(array: Array) -> Backend:
    """Our kernels use no more threads than PyTorch may, so that ``torch.set_num_threads`` governs both."""
    return adapters.backend_for(array, torch.get_num_threads())


def on_stream_of(tensor: Tensor) -> AbstractContextManager[None]:
    """Inside this block, CuPy queues its work on the tensor's device and on PyTorch's current stream.

    One stream runs its work in order, so neither library has to wait for the other.
    """
    return _on_current_stream(tensor.device) if tensor.is_cuda else nullcontext()


@contextmanager
def _on_current_stream(device: torch.device) -> Iterator[None]:
    cuda = resolve("cupy").xp.cuda
    # PyTorch exports only the tensors of its current device.
    with torch.cuda.device(device), cuda.Device(device.index):
        stream = torch.cuda.current_stream(device)
        with cuda.Stream.from_external(stream):
            yield
