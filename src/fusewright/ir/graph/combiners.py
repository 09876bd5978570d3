"""Recognises combiners. Any function works as one, in order; one that is known lets terms be regrouped."""

from __future__ import annotations

import math
from typing import Any

from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.elementwise import is_total_order
from fusewright.ir.graph.ops.traits import COMMUTATIVE
from fusewright.ir.graph.queries import result_list, splat


def part_opcodes(combiner: Computation) -> list[str] | None:
    """The ops, if each result is a commutative op on its own pair of parameters."""
    results = result_list(combiner)
    for n, result in enumerate(results):
        pair = combiner.parameters[n :: len(results)]
        if result.opcode not in COMMUTATIVE or result.operands not in (pair, pair[::-1]):
            return None
    return [result.opcode for result in results]


def plain_opcode(combiner: Computation) -> str | None:
    """The op, if the combiner is just that commutative op on one pair of values."""
    return combiner.root.opcode if combiner.root.opcode != "tuple" and part_opcodes(combiner) else None


def neutral(opcode: str, dtype: DType) -> Any:
    """The number that a commutative op leaves any other unchanged by. A float type must have infinities."""
    if dtype is PRED:
        return opcode in ("multiply", "minimum", "and")
    if dtype.is_integer:
        lowest, highest = (
            (-(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1) if dtype.is_signed else (0, 2**dtype.bits - 1)
        )
        return {"multiply": 1, "minimum": highest, "maximum": lowest, "and": lowest + highest}.get(opcode, 0)
    zero = complex(-0.0, -0.0) if dtype.is_complex else -0.0
    return {"add": zero, "multiply": 1, "minimum": math.inf, "maximum": -math.inf}[opcode]


def may_repeat(init: Instruction, combiner: Computation) -> bool:
    """Does an initial value do the same however often it is counted? That of an unknown combiner is meant to."""
    opcode = combiner.root.opcode
    return opcode not in ("add", "multiply", "xor") or bool(splat(init) == int(opcode == "multiply"))


def picks_a_term(combiner: Computation) -> bool:
    """Does it give one side or the other, whole, as the derivative of a window's maximum does?"""
    results = result_list(combiner)
    return all(
        result.opcode == "select"
        and result.operands == (results[0].operands[0], *combiner.parameters[n :: len(results)])
        for n, result in enumerate(results)
    )


def arg_extremum(combiner: Computation) -> str | None:
    """LT for JAX's argmin and GT for its argmax: the best value, the lowest position among equals, the first NaN."""
    dtypes = [parameter.shape.dtype for parameter in combiner.parameters]
    if len(dtypes) != 4 or dtypes[0].is_complex or not dtypes[1].is_integer:
        return None
    numbers: dict[Any, int] = {}  # one for all equal expressions

    def number(opcode: str, *operands: int) -> int:
        if opcode == "GT":
            opcode, operands = "LT", operands[::-1]
        is_unordered = opcode in COMMUTATIVE or opcode == "EQ"
        return numbers.setdefault((opcode, *(sorted(operands) if is_unordered else operands)), len(numbers))

    given = {parameter: number("parameter", n) for n, parameter in enumerate(combiner.parameters)}
    a, a_at, b, b_at = given.values()
    for op in combiner.instructions:
        if op.operands and is_total_order(op.attrs, op.operands[0].shape.dtype):
            return None
        given.setdefault(op, number(op.attrs.get("direction", op.opcode), *(given[x] for x in op.operands)))
    tie = number("and", number("EQ", a, b), number("LT", a_at, b_at))
    for direction in ("LT", "GT"):
        is_better = number(direction, a, b)
        with_nans = number("or", is_better, number("NE", a, a))
        for keep in [with_nans] if dtypes[0].is_float else [with_nans, is_better]:
            results = number("select", keep, a, b), number("select", number("or", keep, tie), a_at, b_at)
            if given[combiner.root] == number("tuple", *results):
                return direction
    return None


def scan_axis(window_op: Instruction) -> tuple[int, bool] | None:
    """If a reduce-window is a running total: its axis, and whether it runs from the end."""
    window = window_op.attrs["window"]
    long = [axis for axis, dim in enumerate(window) if dim[:6] != (1, 1, 0, 0, 1, 1)]
    if len(long) != 1:
        return None
    length = window_op.operands[0].shape.dims[long[0]]
    size, stride, low, high, base_dilation, window_dilation = window[long[0]][:6]
    if size < length or (stride, base_dilation, window_dilation) != (1, 1, 1) or sorted((low, high)) != [0, size - 1]:
        return None
    # Padding counts as so many copies of the initial value, which matters unless that changes nothing.
    return (long[0], high > 0) if may_repeat(window_op.operands[-1], window_op.attrs["to_apply"]) else None
