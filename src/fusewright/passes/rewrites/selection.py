"""The best few of a long row, which is then read once and never copied."""

from __future__ import annotations

from fusewright.ir.graph.combiners import neutral
from fusewright.ir.graph.dtypes import BF16, F16, F32, F64, S32, signed
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor, iota, tensors
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("topk", optional=True)
def search_best_blocks(graph: Graph, op: Instruction) -> Tree | None:
    """The best k elements lie in the k blocks whose own best are best. Among equals the first wins, in both."""
    x, k = Tensor(graph, op.operands[0]), op.attrs["k"]
    length = x.dims[-1]
    block = cost.top_k_block(length, k)
    if not block or length + block >= 2**31 or not (x.dtype in (F16, BF16, F32, F64) or x.dtype.bits >= 32):
        return None
    rows, best = x.reshape(-1, length), "maximum" if op.attrs["largest"] else "minimum"
    keys = _keys(rows)
    worst = neutral(best, keys.dtype)
    bests = keys.pad(1, 0, -length % block, worst).reshape(rows.dims[0], -1, block).reduce(best, worst, 2)
    _, blocks = graph.make("topk", bests.node, **op.attrs)
    ascending = graph.scalar_function([S32, S32], lambda inner, a, b: inner.op("compare", a, b, direction="LT"))
    firsts = Tensor(graph, blocks).apply("sort", dimensions=(1,), to_apply=ascending) * block
    positions = (firsts.reshape(-1, k, 1) + iota(graph, S32, [1, 1, block], 2)).reshape(-1, k * block)
    candidates = (positions < length).select(_keys(_along_rows(rows, positions)), worst)
    _, chosen = tensors(graph, graph.make("topk", candidates.node, **op.attrs))
    places = _along_rows(firsts, chosen / block) + chosen % block
    return tuple(part.reshape(*x.dims[:-1], k).node for part in (_along_rows(rows, places), places))


def _keys(x: Tensor) -> Tensor:
    """Integers in the same order: a negative float has its magnitude flipped."""
    if not x.dtype.is_float:
        return x
    bits = x.bitcast(signed(x.dtype.bits))
    return (bits < 0).select(bits ^ (1 << x.dtype.bits - 1) - 1, bits)


def _along_rows(rows: Tensor, columns: Tensor) -> Tensor:
    return rows.apply(
        "gather",
        columns,
        collapsed_slice_dims=(1,),
        start_index_map=(1,),
        operand_batching_dims=(0,),
        start_indices_batching_dims=(0,),
        index_vector_dim=2,
        slice_sizes=(1, 1),
    )
