"""The factors of dots and convolutions keep their own types, and are summed in the result's."""

from __future__ import annotations

from fusewright.ir.graph.dtypes import F32, PRED, S8, S32, U8, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import depth_of
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import tensors
from fusewright.ir.targets import CpuTarget, word_order
from fusewright.passes.cost import contractions as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("dot", optional=True)
def count_true_products(graph: Graph, dot: Instruction) -> Tree | None:
    """Integers get register tiles, and truth values do not."""
    if any(x.shape.dtype is not PRED for x in (dot, *dot.operands)) or not 1 < depth_of(dot) < 2**31:
        return None
    a, b = (x.convert(S8) for x in tensors(graph, dot.operands))
    return (a.apply("dot", b, shape=Shape(S32, dot.shape.dims), **dot.attrs) > 0).node


@rule("dot", "convolution")
def sum_in_the_widest_type(graph: Graph, op: Instruction) -> Tree | None:
    """A narrow result rounds once. A factor is converted only if that may change its value, or is quicker."""
    result = op.shape.dtype
    working = F32 if result.is_float and result.bits < 32 else result
    for x in op.operands:
        if x.shape.dtype.kind is working.kind and x.shape.dtype.bits > working.bits:
            working = x.shape.dtype
    operands = tuple(_factor(graph, op, n, working) for n in range(2))
    if working is result and operands == op.operands:
        return None
    return graph.convert(graph.op(op.opcode, *operands, shape=Shape(working, op.shape.dims), **op.attrs), result)


def _factor(graph: Graph, op: Instruction, n: int, working: DType) -> Instruction:
    x, narrow = op.operands[n], _narrowest(op.operands[n])
    dtype = narrow.shape.dtype
    if not _widens(dtype, working):
        return graph.convert(x, working)
    products = op.shape.size * depth_of(op)
    given = [_narrowest(each).shape.dtype for each in op.operands]
    factor = cost.NarrowFactor(
        size=x.shape.size,
        depth=depth_of(op),
        uses=products // x.shape.size,
        other_uses=products // op.operands[1 - n].shape.size,
        is_invariant=graph.is_invariant(narrow),
        is_windowed=op.opcode == "convolution" and (n == 0 or op.attrs["feature_group_count"] > 1),
        is_across=n == 0,
        is_in_words=any(word_order(each, given) for each in _word_products(graph, op, working)),
        dtype=dtype,
    )
    return graph.convert(x, working) if cost.widens_first(graph.target, factor) else narrow


def _narrowest(x: Instruction) -> Instruction:
    while x.opcode == "convert" and _widens(x.operands[0].shape.dtype, x.shape.dtype):
        x = x.operands[0]
    return x


def _widens(narrow: DType, wide: DType) -> bool:
    """Is every value of the one a value of the other?"""
    if narrow.is_float:
        return wide.is_float and narrow.bits < 32 <= wide.bits
    return wide is not narrow and wide.holds(narrow)


def _word_products(graph: Graph, op: Instruction, total: DType) -> tuple[tuple[DType, DType], ...]:
    """Those of the target, if this product uses its factors often enough for them."""
    products, is_grouped = op.shape.size * depth_of(op), op.attrs.get("feature_group_count", 1) > 1
    columns, rows = (products // x.shape.size for x in op.operands)
    is_reused = not is_grouped and cost.takes_words(total, rows, columns, depth_of(op), products)
    if total.is_float and op.opcode == "convolution":
        is_reused = is_reused and cost.windows_take_pairs(op)
    return graph.target.word_products if isinstance(graph.target, CpuTarget) and is_reused else ()


@rule("dot", optional=True)
def make_one_factor_unsigned(graph: Graph, dot: Instruction) -> Tree | None:
    """VNNI multiplies u8 by s8 only, and a b is (a + 128) b - 128 b."""
    is_signed = dot.shape.dtype is S32 and all(x.shape.dtype is S8 for x in dot.operands)
    if not is_signed or (U8, S8) not in _word_products(graph, dot, S32):
        return None
    a, b = tensors(graph, dot.operands)
    batch, summed = dot.attrs["rhs_batch_dims"], dot.attrs["rhs_contracting_dims"]
    free = [axis for axis in range(b.rank) if axis not in (*batch, *summed)]
    kept = [*range(len(batch)), *range(dot.shape.rank - len(free), dot.shape.rank)]
    sums = b.transpose(*batch, *free, *summed).convert(S32).reduce("add", 0, *range(len(kept), b.rank))
    shifted = (a ^ -128).bitcast(U8).apply("dot", b, shape=dot.shape, **dot.attrs)
    return (shifted - (sums * 128).spread(dot.shape.dims, kept)).node
