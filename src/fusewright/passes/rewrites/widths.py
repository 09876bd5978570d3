"""Reductions of integers that are wider than their values need, as JAX makes them with x64. Narrow lanes are more."""

from __future__ import annotations

from fusewright.ir.graph.combiners import arg_extremum, plain_opcode
from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.tensors import Tensor, tensors
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("reduce", optional=True)
def sum_in_32_bits(graph: Graph, reduce: Instruction) -> Tree | None:
    """If the terms have been widened from so few bits that no sum of them can overflow."""
    terms, init = reduce.operands[0], reduce.operands[-1]
    if init.shape.dtype.bits <= 32 or not init.shape.dtype.is_integer or splat(init) != 0:
        return None
    while terms.opcode == "convert" and _widens(terms):
        terms = terms.operands[0]
    largest = 1 if terms.shape.dtype is PRED else 1 << terms.shape.dtype.bits
    if plain_opcode(reduce.attrs["to_apply"]) != "add" or largest * terms.shape.size >= reduce.shape.size << 31:
        return None
    total = Tensor(graph, terms).convert(S32).reduce("add", 0, *reduce.attrs["dimensions"])
    return total.convert(init.shape.dtype).node


def _widens(convert: Instruction) -> bool:
    source = convert.operands[0].shape.dtype
    return source is PRED or convert.shape.dtype.holds(source)


@rule("reduce", optional=True)
def pick_positions_in_32_bits(graph: Graph, reduce: Instruction) -> Tree | None:
    """Those of an argmin or argmax, so that one mask chooses both a value and its position."""
    if len(reduce.operands) != 4:
        return None
    (x, positions, init, start), combiner = reduce.operands, reduce.attrs["to_apply"]
    is_wasteful = x.shape.dtype.bits <= 32 < positions.shape.dtype.bits and x.shape.size < 1 << 31
    if not is_wasteful or positions.opcode != "iota" or splat(start) != 0 or not (direction := arg_extremum(combiner)):
        return None

    def pick(inner: Graph, *params: Instruction) -> Tree:
        a, a_at, b, b_at = tensors(inner, params)
        keep = a.op("compare", b, direction=direction) | a.op("compare", a, direction="NE")
        return keep.select(a, b).node, (keep | a.equal(b) & (a_at < b_at)).select(a_at, b_at).node

    attrs = {**reduce.attrs, "to_apply": graph.scalar_function([x.shape.dtype, S32] * 2, pick)}
    narrow = graph.iota(S32, x.shape.dims, positions.attrs["iota_dimension"])
    value, position = graph.make("reduce", x, narrow, init, graph.constant(S32, 0), **attrs)
    return value, graph.convert(position, start.shape.dtype)
