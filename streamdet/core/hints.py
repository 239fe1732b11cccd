"""Facts that kernels pass to the compiler, each of which saves instructions in an inner loop."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def unrolled_axes(dimensions: int) -> tuple[int, ...]:
    """A tuple's length is part of its type, so this gives a few dimensions kernels of their own."""
    return tuple(range(dimensions)) if dimensions <= 3 else ()


def _natural(_: Any, index: Any) -> Any:
    """natural(index): an index that is not negative, so it needs no wrap-around code."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.and_(values[0], values[0].type(2**63 - 1))

    return types.int64(types.int64), emit


def _shaped(_: Any, array: Any, sizes: Any) -> Any:
    """shaped(array, sizes): the array, given its sizes after the first as values to compile in."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        inner = cgutils.unpack_tuple(builder, values[1])
        strides = [view.itemsize.type(array.dtype.bitwidth // 8)]
        for size in reversed(inner):
            strides.insert(0, builder.mul(strides[0], size))
        view.shape = cgutils.pack_array(builder, [builder.extract_value(view.shape, 0), *inner])
        view.strides = cgutils.pack_array(builder, strides)
        return view._getvalue()

    return array(array, types.UniTuple(types.int64, array.ndim - 1)), emit


def _prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """prefetch(array, row, column): start loading that element's cache line; 1-D has no column."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        address = cgutils.get_item_pointer(
            context, builder, array, view, values[1 : 1 + array.ndim]
        )
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(3), word(1)]
        )
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64), emit


prefetch = intrinsic(_prefetch)
natural: Callable[[int], int] = intrinsic(_natural)
shaped = intrinsic(_shaped)
