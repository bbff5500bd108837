"""The Cayley transform: one midpoint step as an orthogonal matrix.

This file checks the inputs and walks through a batch. The arithmetic is in ``cayley_methods.py``, and
``refimpl.textbook.cayley`` is the same map in one line.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, namespace, on_device, to_host
from refimpl.backend import Backend, resolve
from refimpl.backend.elimination import laid_out
from refimpl.linear.cayley_methods import transform

HOST_BLOCK = 1 << 19
"""The most bytes handled at once on the host, which keeps temporary arrays small, and in the cache."""

DEVICE_BLOCKS = 16
"""A GPU pays for every launch, so it takes a batch in this many blocks, whose temporary arrays are still small."""

LEAST_DEVICE_BLOCK = 4096
"""Entries. Below this, a smaller block would save no memory that matters."""


def rotation_angle(omega: ArrayLike, eta: ArrayLike) -> Array:
    """The angle θ = 2·arctan(ηω/2) by which one midpoint step turns a plane of frequency ω, counter-clockwise.

    Parameters
    ----------
    omega : array_like
        The frequency: in its plane, G is [[0, ω], [−ω, 0]].
    eta : array_like
        The step size η > 0, which broadcasts against ``omega``.

    Returns
    -------
    ndarray
        θ in radians, between −π and π. It has the precision of ``omega``, or of ``eta`` if ``omega`` is a
        Python number.

    Examples
    --------
    >>> np.degrees(rotation_angle(1.0, [2.0, 1e9])).round(3)
    array([ 90., 180.])
    """
    frequencies = inputs.real_array(omega, "omega")
    inputs.finite_peak(frequencies, "omega")
    is_python_number = np.isscalar(omega) and not isinstance(omega, np.generic)
    dtype = inputs.real_array(eta, "eta").dtype if is_python_number else frequencies.dtype
    xp = namespace(frequencies)
    h = xp.asarray(inputs.step_sizes(eta)) / 2
    # If hω overflows, arctan(inf) = π/2 is still the right answer.
    with np.errstate(over="ignore"):
        theta = 2 * xp.arctan(h * frequencies.astype(FLOAT64))
    return theta.astype(dtype)


def cayley(G: ArrayLike, eta: ArrayLike, *, backend: str | Backend | None = None) -> Array:
    """The matrix of one midpoint step, R = (I + hG)⁻¹(I − hG) = 2(I + hG)⁻¹ − I with h = η/2.

    Parameters
    ----------
    G : array_like of shape (..., n, n)
        A skew matrix, or a batch of them. One that is skew only up to rounding is replaced by (G − Gᵀ)/2.
    eta : array_like
        The step size η > 0, which broadcasts against the batch dimensions.
    backend : str or Backend, optional
        Where to compute. By default, where ``G`` is.

    Returns
    -------
    ndarray of shape (..., n, n)
        R, in the precision of ``G``. It is orthogonal to rounding at every step size.

    Examples
    --------
    >>> cayley([[0, 1], [-1, 0]], eta=1.0)
    array([[ 0.6, -0.8],
           [ 0.8,  0.6]])

    References
    ----------
    A. Cayley, Sur quelques propriétés des déterminants gauches, Journal für die reine und angewandte
    Mathematik 32, 1846.
    """
    given = inputs.real_array(G, "G")
    inputs.require_square(given.shape)
    backend = resolve(backend, given, eta)
    n = given.shape[-1]

    # Flatten the batch to one stack, with one half step for each matrix or one for all.
    stack = backend.asarray(given)
    if isinstance(eta, (float, int)):
        h = np.array([inputs.step_size(eta) / 2])
    else:
        h = inputs.step_sizes(eta) / 2
        if h.ndim:
            batch = inputs.batch_shape(given.shape, h.shape)
            stack = backend.xp.broadcast_to(stack, (*batch, n, n))
            h = np.broadcast_to(h, batch)
        h = h.reshape(-1)
    result_shape = stack.shape
    stack = stack.reshape(-1, n, n)

    fused_result = backend.small_cayley(stack, h)
    blocks: Iterator[slice | Array]
    if fused_result is not None:
        R, undone = fused_result
        if not len(undone):
            return R.reshape(result_shape)
        blocks = (undone[part] for part in blocks_of(len(undone), stack))
    elif len(stack) == 1:
        R = transform(_skew_part(stack, given), h, backend)
        return backend.xp.ascontiguousarray(R, stack.dtype).reshape(result_shape)
    else:
        R = backend.xp.empty(stack.shape, stack.dtype)
        blocks = blocks_of(len(stack), stack)

    for block in blocks:
        half_steps = h[to_host(block)] if len(h) > 1 else h
        R[block] = transform(_skew_part(stack[block], given), half_steps, backend)
    return R.reshape(result_shape)


def blocks_of(count: int, stack: Array) -> Iterator[slice]:
    """Cut ``count`` matrices of this stack into the blocks that are handled at once."""
    entries = stack.shape[-1] ** 2
    if on_device(stack):
        length = max(1, len(stack) // DEVICE_BLOCKS, LEAST_DEVICE_BLOCK // entries)
    else:
        length = max(1, HOST_BLOCK // (entries * stack.itemsize))
    for start in range(0, count, length):
        yield slice(start, start + length)


def _skew_part(block: Array, given: Array) -> Array:
    """The checked skew part of a block. An error names the bad entry by its index in what the caller gave."""
    block = block if on_device(block) else laid_out(block)
    try:
        return inputs.skew_part(block)
    except ValueError:
        inputs.skew_part(given)
        raise
