"""The constant term of a two-player game, whole and in the players' parts.

The game min over u, max over v of uᵀAv + aᵀu + bᵀv has c = [a; −b]. The sign is there because v ascends.
"""

from refimpl._core.arrays import Array, namespace, on_device


def join_offset(a: Array, b: Array) -> Array:
    """c from a and b."""
    xp = namespace(a if on_device(a) else b)
    return xp.concatenate([xp.asarray(a), -xp.asarray(b)], axis=-1)


def split_offset(c: Array, first: int) -> tuple[Array, Array]:
    """a and b from c, where u has ``first`` entries."""
    return c[..., :first], -c[..., first:]
