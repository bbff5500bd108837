"""The core's calls on JAX's arrays, without derivatives.

Arrays whose values are known go to the core at once, which raises on bad input. Under ``jit`` or ``vmap`` the values
come later, so the program calls back to the core with its buffers. Nothing can raise there, and a bad game gets NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

import refimpl
from numerics import adapters
from refimpl._core.arrays import Array
from refimpl.backend import resolve
from refimpl.linear.batch import common_batch, next_states
from refimpl.linear.forms import Form

Compute: TypeAlias = Callable[..., Sequence[Array]]

_DLPACK_CUDA = 2
"""DLPack's number for the memory of a CUDA device."""


def cayley(G: jax.Array, eta: jax.Array) -> jax.Array:
    """R."""
    if _are_traced(G, eta):
        return _traced_cayley(G, eta)
    return _call_now(_checked_cayley, G, eta)[0]


def step(form: Form, matrix: jax.Array, c: jax.Array | None, x: jax.Array, eta: jax.Array) -> tuple[jax.Array, ...]:
    """x⁺ and m."""
    if _are_traced(matrix, c, x, eta):
        return traced_step(form, matrix, c, x, eta)
    return _call_now(partial(_checked_step, form), matrix, c, x, eta)


@jax.jit
def _traced_cayley(G: jax.Array, eta: jax.Array) -> jax.Array:
    return _call_back(_lenient_cayley, (G, eta), adapters.CAYLEY_RANKS, [(G.shape[-2:], G.dtype)])[0]


@partial(jax.jit, static_argnums=0)
def traced_step(
    form: Form, matrix: jax.Array, c: jax.Array | None, x: jax.Array, eta: jax.Array
) -> tuple[jax.Array, ...]:
    """x⁺ and m, with NaN for bad input."""
    state = (x.shape[-1:], x.dtype)
    return _call_back(partial(_lenient_step, form), (matrix, c, x, eta), adapters.STEP_RANKS, [state, state])


def _checked_cayley(G: Array, eta: Array) -> Sequence[Array]:
    return [refimpl.cayley(G, eta, backend=adapters.backend_for(G))]


def _lenient_cayley(G: Array, eta: Array) -> Sequence[Array]:
    return [adapters.cayley_or_nan(G, eta, adapters.backend_for(G))]


def _checked_step(form: Form, matrix: Array, c: Array | None, x: Array, eta: Array) -> Sequence[Array]:
    return next_states(form, matrix, c, x, eta, adapters.backend_for(matrix))


def _lenient_step(form: Form, matrix: Array, c: Array | None, x: Array, eta: Array) -> Sequence[Array]:
    return adapters.step_or_nan(form, matrix, c, x, eta, adapters.backend_for(matrix))


def _are_traced(*arrays: jax.Array | None) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def _call_now(compute: Compute, matrix: jax.Array, *others: jax.Array | None) -> tuple[jax.Array, ...]:
    """The results, on the device of the matrix."""
    device = min(matrix.devices(), key=lambda device: device.id)
    placed = [None if array is None else _on(device, array) for array in (matrix, *others)]
    if device.platform == "cpu":
        results = compute(*(None if array is None else np.asarray(array) for array in placed))
        return tuple(jax.device_put(result, device if matrix.committed else None) for result in results)
    cupy = resolve("cupy").xp
    # DLPack makes each library's stream wait for the other's.
    with cupy.cuda.Device(device.local_hardware_id):
        results = compute(*(None if array is None else cupy.from_dlpack(array) for array in placed))
        return tuple(jnp.from_dlpack(result) for result in results)


def _on(device: jax.Device, array: jax.Array) -> jax.Array:
    if array.devices() == {device}:
        return array
    # Inside a trace, a transfer would otherwise be staged, though the array is a known constant.
    with jax.ensure_compile_time_eval():
        return jax.device_put(array, device)


def _call_back(
    compute: Compute,
    arrays: Sequence[jax.Array | None],
    ranks: Sequence[int],
    results: Sequence[tuple[tuple[int, ...], np.dtype]],
) -> tuple[jax.Array, ...]:
    """Stage the call. ``ranks`` counts each array's axes after the batch, and ``results`` describes one game's."""
    batches = [
        () if array is None else array.shape[: array.ndim - rank] for array, rank in zip(arrays, ranks, strict=True)
    ]
    batch = common_batch({f"input {index}": shape for index, shape in enumerate(batches)})
    # vmap puts a new axis in front of every array, so their batch axes must line up from the left too.
    aligned = [
        None if array is None else array.reshape((1,) * (len(batch) - len(own)) + array.shape)
        for array, own in zip(arrays, batches, strict=True)
    ]
    shapes = tuple(jax.ShapeDtypeStruct(batch + shape, dtype) for shape, dtype in results)
    return buffer_callback(partial(_fill, compute), shapes, vmap_method="expand_dims")(*aligned)


def _fill(compute: Compute, context: ExecutionContext, outputs: Sequence[Buffer], *buffers: Buffer | None) -> None:
    """What the compiled program calls. The buffers are XLA's own memory."""

    def run(view: Callable[[Buffer], Array]) -> None:
        results = compute(*(None if buffer is None else view(buffer) for buffer in buffers))
        for output, result in zip(outputs, results, strict=True):
            view(output)[...] = result

    kind, index = outputs[0].__dlpack_device__()
    if kind != _DLPACK_CUDA:
        run(np.asarray)
        return
    cupy = resolve("cupy").xp
    with cupy.cuda.Device(index), cupy.cuda.Stream.from_external(_Stream(context.stream)):
        run(cupy.from_dlpack)


@dataclass(frozen=True)
class _Stream:
    """XLA's stream, in version 0 of the CUDA stream protocol, which is how CuPy takes another library's."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle
