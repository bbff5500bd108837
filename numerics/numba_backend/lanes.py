"""A 64-byte SIMD vector for numba kernels, whose compiler does not vectorise loops this short.

A tile is a 1-D array seen as a row of such vectors. LLVM splits them on machines with narrower registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

BYTES = 64


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * BYTES // dtype.bitwidth
        self.ir = ir.VectorType(ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType(), self.count)
        super().__init__(name=f"Lanes({dtype})")

    def __reduce__(self) -> tuple[Any, ...]:
        return Lanes, (self.dtype,)


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.ir))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, entry: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [entry]), Lanes(kind.dtype).ir.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks))


@intrinsic
def load(_: Any, tile: Any, index: Any) -> Any:
    lanes = Lanes(tile.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        entry = builder.mul(args[1], args[1].type(lanes.count))
        return builder.load(_pointer(context, builder, tile, args[0], entry), align=1)

    return lanes(tile, types.intp), generate


@intrinsic
def store(_: Any, tile: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        entry = builder.mul(args[1], args[1].type(value.count))
        builder.store(args[2], _pointer(context, builder, tile, args[0], entry), align=1)

    return types.void(tile, types.intp, Lanes(tile.dtype)), generate


@intrinsic
def splat(_: Any, tile: Any, value: Any) -> Any:
    """``value`` in every lane, in the precision of ``tile``."""
    lanes = Lanes(tile.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = builder.insert_element(lanes.ir(None), args[1], ir.IntType(32)(0))
        return _shuffle(builder, one, one, [0] * lanes.count)

    return lanes(tile, tile.dtype), generate


@intrinsic
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, to_stride: Any) -> Any:
    """Copy a square block of lanes × lanes entries, transposed. Positions count entries."""
    count = Lanes(source.dtype).count

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def pointers(kind: Any, array: Any, first: Any, step: Any) -> list[Any]:
            entries = [builder.add(first, builder.mul(step, step.type(i))) for i in range(count)]
            return [_pointer(context, builder, kind, array, entry) for entry in entries]

        rows = [builder.load(pointer, align=1) for pointer in pointers(source, *args[:3])]
        half = count // 2
        picks = [[first + i // 2 + count * (i % 2) for i in range(count)] for first in (0, half)]
        for _ in range(half.bit_length()):
            rows = [_shuffle(builder, rows[i], rows[i + half], pick) for i in range(half) for pick in picks]
        for row, pointer in zip(rows, pointers(target, *args[3:]), strict=True):
            builder.store(row, pointer, align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _binary(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, Lanes) and a == b else None)
    lower_builtin(function, Lanes, Lanes)(lambda context, builder, signature, args: emit(builder, *args))


def larger_magnitude(a: Any, b: Any) -> Any:
    """max(a, |b|) in each lane."""
    raise NotImplementedError("Only kernels can call this.")


def _larger_magnitude(builder: Any, a: Any, b: Any) -> Any:
    for candidate in (b, builder.fneg(b)):
        a = builder.select(builder.fcmp_ordered(">", candidate, a), candidate, a)
    return a


_binary(larger_magnitude, _larger_magnitude)
_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
