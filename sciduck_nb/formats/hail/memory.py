"""Unaligned loads and stores by address, and bit counts, for kernels that check their own bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _loader(bits: int) -> Any:
    """One byte is read unsigned, and wider numbers signed."""

    def load(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), align=1)
            return (builder.zext if bits == 8 else builder.sext)(value, ir.IntType(64))

        return types.int64(types.int64), generate

    return intrinsic(load)


def _storer(bits: int) -> Any:
    def store(typing: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], ir.IntType(bits).as_pointer())
            builder.store(builder.trunc(args[1], ir.IntType(bits)), pointer, align=1)
            return context.get_dummy_value()

        return types.void(types.int64, types.int64), generate

    return intrinsic(store)


load8, load32, load64 = map(_loader, (8, 32, 64))
store8, store32, store64 = map(_storer, (8, 32, 64))


def _copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memmove(builder, target, source, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate


copy: Any = intrinsic(_copy)


def _bit_counter(count: Any) -> Any:
    def counter(typing: Any, value: Any) -> Any:
        return types.int64(types.int64), lambda context, builder, signature, args: count(builder, args[0])

    return intrinsic(counter)


count_ones = _bit_counter(lambda builder, value: builder.ctpop(value))
trailing_zeros = _bit_counter(lambda builder, value: builder.cttz(value, cgutils.false_bit))
