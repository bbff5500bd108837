"""A SIMD vector type for numba kernels, whose compiler does not vectorise loops this short.

A vector holds 8 float64 or 16 float32 numbers, one in each *lane*, and +, −, × and ÷ work on all lanes at once.
``load`` and ``store`` see a 1-D array as a row of such vectors.

The functions marked ``@intrinsic`` run while a kernel is compiled. Each gets the numba types of its arguments, and
returns a signature and a function that emits LLVM instructions. Nothing here knows about games.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

BYTES = 64
"""The size of a vector: one AVX-512 register, and one cache line. LLVM splits it where registers are narrower."""

Values: TypeAlias = Sequence[ir.Value]
Intrinsic: TypeAlias = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]]

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of a vector of ``count`` floats. ``ir`` is the same type to LLVM."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.count = 8 * BYTES // dtype.bitwidth
        element = ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType()
        self.ir = ir.VectorType(element, self.count)
        super().__init__(name=f"Lanes({dtype})")

    def __reduce__(self) -> tuple[type, tuple[types.Float]]:
        """numba's cache pickles types."""
        return Lanes, (self.dtype,)


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.ir))


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, array: ir.Value, entry: ir.Value
) -> ir.Value:
    """A pointer to the vector that starts at ``array[entry]``."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [entry]), Lanes(kind.dtype).ir.as_pointer())


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
    """The vector of the picked lanes, which are numbered through a and on through b."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))


@intrinsic
def load(_: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Vector number ``index`` of an array."""
    lanes = Lanes(array.dtype)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        source, position = values
        entry = builder.mul(position, position.type(lanes.count))
        return builder.load(_pointer(context, builder, array, source, entry), align=1)

    return lanes(array, types.intp), generate


@intrinsic
def store(_: object, array: types.Array, index: types.Integer, value: Lanes) -> Intrinsic:
    """Set vector number ``index`` of an array."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        target, position, vector = values
        entry = builder.mul(position, position.type(value.count))
        builder.store(vector, _pointer(context, builder, array, target, entry), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def splat(_: object, array: types.Array, value: types.Number) -> Intrinsic:
    """``value`` in every lane, in the precision of ``array``."""
    lanes = Lanes(array.dtype)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        in_first_lane = builder.insert_element(lanes.ir(None), values[1], _INT32(0))
        return _shuffle(builder, in_first_lane, in_first_lane, [0] * lanes.count)

    return lanes(array, array.dtype), generate


@intrinsic
def transpose(
    _: object,
    source: types.Array,
    source_start: types.Integer,
    source_stride: types.Integer,
    target: types.Array,
    target_start: types.Integer,
    target_stride: types.Integer,
) -> Intrinsic:
    """Copy a square block with one vector in each row, transposed. Starts and strides count entries."""
    count = Lanes(source.dtype).count
    half = count // 2
    # The lanes a₀ b₀ a₁ b₁ … of the first halves of two vectors a and b, and then of their second halves.
    zippers = [[first + i // 2 + count * (i % 2) for i in range(count)] for first in (0, half)]

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        def row_pointers(kind: types.Array, array: ir.Value, start: ir.Value, stride: ir.Value) -> list[ir.Value]:
            entries = [builder.add(start, builder.mul(stride, stride.type(i))) for i in range(count)]
            return [_pointer(context, builder, kind, array, entry) for entry in entries]

        rows = [builder.load(pointer, align=1) for pointer in row_pointers(source, *values[:3])]
        # Zipping row i with row i + half is a perfect shuffle of the block, and log₂(count) of those transpose it.
        for _ in range(half.bit_length()):
            rows = [_shuffle(builder, rows[i], rows[i + half], zipper) for i in range(half) for zipper in zippers]
        for row, pointer in zip(rows, row_pointers(target, *values[3:]), strict=True):
            builder.store(row, pointer, align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def larger_magnitude(a: Lanes, b: Lanes) -> Lanes:
    """max(a, |b|) in each lane. A NaN in b is ignored."""
    raise NotImplementedError("Only kernels can call this.")


def _emit_larger_magnitude(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    for candidate in (b, builder.fneg(b)):
        a = builder.select(builder.fcmp_ordered(">", candidate, a), candidate, a)
    return a


def _define(
    function: Callable[[Lanes, Lanes], Lanes], emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
) -> None:
    """Let kernels call ``function`` on two vectors of one type."""

    def result_type(a: types.Type, b: types.Type) -> Lanes | None:
        return a if isinstance(a, Lanes) and a == b else None

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, Lanes, Lanes)(lambda context, builder, signature, values: emit(builder, *values))


_define(larger_magnitude, _emit_larger_magnitude)
# The flag lets a product and a sum fuse into one instruction.
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
