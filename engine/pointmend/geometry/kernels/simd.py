"""SIMD vectors of sixteen float32 lanes for compiled kernels.

numba vectorises only long, simple loops, so the neighbour search uses explicit LLVM vectors, which are lowered to the
processor's instruction set. Array arguments are C-contiguous float32, (rows, LANE_COUNT).
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _VECTOR))


def _get_row_pointer(context: Any, builder: Any, numba_type: Any, array: Any, row: Any) -> Any:
    start = context.make_array(numba_type)(context, builder, array).data
    return builder.gep(builder.bitcast(start, _VECTOR.as_pointer()), [row])


@intrinsic
def load_lanes(_typing: Any, array: Any, _row_index: Any) -> Any:
    def emit_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, array, *values), align=4)

    return _LANES(array, types.intp), emit_code


@intrinsic
def store_lanes(_typing: Any, array: Any, _row_index: Any, _lanes: Any) -> Any:
    def emit_code(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[2], _get_row_pointer(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _LANES), emit_code


@intrinsic
def broadcast_value(_typing: Any, _value: Any) -> Any:
    """Return a vector with `_value` in every lane."""

    def emit_code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))

    return _LANES(types.float32), emit_code


@intrinsic
def select_if_less(_typing: Any, _left: Any, _right: Any, _then: Any, _otherwise: Any) -> Any:
    """Return `_then` in lanes where `_left < _right`, else `_otherwise`. This copies bits, so integers are safe."""

    def emit_code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return _LANES(_LANES, _LANES, _LANES, _LANES), emit_code


@intrinsic
def is_any_less(_typing: Any, _left: Any, _right: Any) -> Any:
    def emit_code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_LANES, _LANES), emit_code


def _define_operator(operation: Callable, instruction: str) -> None:
    @intrinsic
    def apply_instruction(_typing: Any, _left: Any, _right: Any) -> Any:
        return _LANES(_LANES, _LANES), lambda _context, builder, _, values: getattr(builder, instruction)(*values)

    @overload(operation)
    def _overload_operator(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        return (lambda left, right: apply_instruction(left, right)) if left == right == _LANES else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
