"""Several floats at a time, for use inside kernels.

numba vectorises plain loops by itself, but cannot turn a row of comparisons into a row of bits,
which most processors do in one instruction. These are portable LLVM vectors: the compiler maps
them to whatever the processor has. They take `+`, `-`, `*` and `>=`, and `a + b * c` may be
rounded once instead of twice.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = config.CPU_FEATURES or get_host_cpu_features()  # type: ignore[attr-defined]
LANES = 16 if "+avx512f" in _FEATURES else 8
"""As many as one register holds. The results are the same either way."""
Mask: Any = types.Integer.from_bitwidth(LANES, signed=False)

_operation: Callable[[Callable], Callable] = intrinsic  # which hides the first parameter


class Lanes(types.Type):
    """numba's type for a vector of `LANES` floats."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


@_operation
def load(typing: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]` of a flat, contiguous array. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        vector = context.get_value_type(signature.return_type)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        return builder.load(address, typ=vector, align=array.dtype.bitwidth // 8)

    return Lanes(array.dtype)(array, types.intp), emit


@_operation
def spread(typing: Any, value: Any, like: Any) -> Any:
    """`value` in every lane, in the type of the array `like`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(LANES):
            vector = builder.insert_element(vector, arguments[0], ir.IntType(32)(lane))
        return vector

    return Lanes(like.dtype)(like.dtype, like), emit


@_operation
def count_bits(typing: Any, word: Any) -> Any:
    """The number of 1 bits in a uint64."""
    return types.uint64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


def _define(operation: Callable, emit: Callable, result: types.Type | None = None) -> None:
    def result_type(left: Any, right: Any) -> types.Type | None:
        return (result or left) if isinstance(left, Lanes) and left == right else None

    type_callable(operation)(lambda context: result_type)
    lower_builtin(operation, Lanes, Lanes)(lambda _, builder, __, pair: emit(builder, *pair))


def _at_least(builder: Any, left: Any, right: Any) -> Any:
    """A `Mask` whose bit n says whether lane n of `left` is at least that of `right`."""
    return builder.bitcast(builder.fcmp_ordered(">=", left, right), ir.IntType(LANES))


_define(operator.add, partial(ir.IRBuilder.fadd, flags=["contract"]))
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, partial(ir.IRBuilder.fmul, flags=["contract"]))
_define(operator.ge, _at_least, Mask)
