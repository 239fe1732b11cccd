"""A vector of 32 floats for kernels, which LLVM maps onto whatever SIMD the machine has.

Each lane rounds exactly as scalar code does: nothing is fused or reordered. A comparison gives
an integer with one bit per lane.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 32
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)

Lanes = Any


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """A function for kernels, whose code `emit(builder, *values)` writes."""

    def typed() -> Any:
        return result(*operands), lambda _, builder, __, values: emit(builder, *values)

    by_count = [lambda _, a: typed(), lambda _, a, b: typed(), lambda _, a, b, c: typed()]
    return intrinsic(by_count[len(operands) - 1])


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _pick(order: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(order, a, b), a, b)


def _fold(order: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            halves = (
                builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, half)(list(lanes)))
                for lanes in (range(half), range(half, 2 * half))
            )
            vector = _pick(order)(builder, *halves)
        return builder.extract_element(vector, _INDEX(0))

    return emit


def _at_most(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


def _select(builder: Any, mask: Any, inside: Any, outside: Any) -> Any:
    bits = builder.trunc(mask, ir.IntType(LANES))
    return builder.select(
        builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES)), inside, outside
    )


def _keep(builder: Any, vector: Any, mask: Any) -> Any:
    return _select(builder, mask, vector, _VECTOR([float("nan")] * LANES))


def _shifted(builder: Any, before: Any, vector: Any) -> Any:
    lanes = list(range(LANES - 1, 2 * LANES - 1))
    return builder.shuffle_vector(before, vector, ir.VectorType(_INDEX, LANES)(lanes))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, index = signature.args[:2]
    assert (array.layout, array.dtype) == ("C", types.float64)
    view = context.make_array(array)(context, builder, values[0])
    places = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True)
    ]
    # The last lane's address, so that a bounds check covers the whole vector.
    places[-1] = builder.add(places[-1], places[-1].type(LANES - 1))
    last = cgutils.get_item_pointer(
        context, builder, array, view, places, boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(builder.gep(last, [_INDEX(1 - LANES)]), _VECTOR.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return _lanes(array, index), emit


def _store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.void(array, index, _lanes), emit


_PAIR = (_lanes, _lanes)

load = intrinsic(_load)  # load(array, index): the 32 values from array[index] on
store = intrinsic(_store)
shifted = _operation(_lanes, _PAIR, _shifted)  # the second, one lane up, after the first's last
select = _operation(_lanes, (types.int64, *_PAIR), _select)
splat = _operation(_lanes, (types.float64,), _splat)
add = _operation(_lanes, _PAIR, ir.IRBuilder.fadd)
subtract = _operation(_lanes, _PAIR, ir.IRBuilder.fsub)
multiply = _operation(_lanes, _PAIR, ir.IRBuilder.fmul)
larger = _operation(_lanes, _PAIR, _pick(">"))  # the second, if the first is NaN
smaller = _operation(_lanes, _PAIR, _pick("<"))
largest = _operation(types.float64, (_lanes,), _fold(">"))
smallest = _operation(types.float64, (_lanes,), _fold("<"))
at_most = _operation(types.int64, _PAIR, _at_most)
keep = _operation(_lanes, (_lanes, types.int64), _keep)  # NaN in the lanes outside a mask
lane = _operation(types.float64, (_lanes, types.int64), ir.IRBuilder.extract_element)
count_lanes = _operation(types.int64, (types.int64,), ir.IRBuilder.ctpop)
first_lane = _operation(
    types.int64, (types.int64,), lambda builder, mask: builder.cttz(mask, cgutils.false_bit)
)


def lane_blocks(blocks: int, rows: int) -> np.ndarray[Any, np.dtype[np.float64]]:
    """An unset (blocks, rows, 32) array whose vectors do not straddle cache lines."""
    size = blocks * rows * LANES
    raw = np.empty(size + 8)
    offset = -raw.ctypes.data % 64 // 8
    return raw[offset : offset + size].reshape(blocks, rows, LANES)
