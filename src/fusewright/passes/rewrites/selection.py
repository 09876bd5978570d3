"""Sorts and selections that need less than a comparison sort of the whole row."""

from __future__ import annotations

from fusewright.ir.graph.combiners import neutral
from fusewright.ir.graph.dtypes import BF16, F16, F32, F64, S32, signed
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.elementwise import is_total_order
from fusewright.ir.graph.queries import only_result
from fusewright.ir.graph.tensors import Tensor, iota, tensors
from fusewright.ir.kernel.combiners import sort_key
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.lower.combiners import lower_comparator
from fusewright.passes.rewrites.graph import Graph, Tree, leaves
from fusewright.passes.rewrites.rules import rule


@rule("sort", optional=True)
def sort_key_by_key(graph: Graph, sort: Instruction) -> Tree | None:
    """To order by a < b or (a == b and the rest) is to order by the rest, and then stably by a < b."""
    comparator: Computation = sort.attrs["to_apply"]
    if not cost.sorts_key_by_key(graph.target, sort.operands[0].shape.dims[sort.attrs["dimensions"][0]]):
        return None
    if comparator.root.opcode != "or" or (tie := comparator.root.operands[1]).opcode != "and":
        return None
    first, (equal, rest) = comparator.root.operands[0], tie.operands
    if first.attrs.get("direction") not in ("LT", "GT") or first.operands != equal.operands:
        return None
    if equal.attrs != {**first.attrs, "direction": "EQ"} or not _key_order(only_result(comparator, first)):
        return None
    by_rest = graph.emit("sort", sort.shape, sort.operands, {**sort.attrs, "to_apply": only_result(comparator, rest)})
    attrs = {**sort.attrs, "to_apply": only_result(comparator, first), "is_stable": True}
    return graph.emit("sort", sort.shape, leaves(by_rest), attrs)


def _key_order(comparator: Computation) -> str | None:
    """If it compares one key of each side: whether that puts them in "ascending" or "descending" order."""
    found = comparator.root.opcode == "compare" and sort_key(lower_comparator(comparator))
    return ("descending" if found[1] else "ascending") if found else None


def can_select(sort: Instruction) -> bool:
    return _key_order(sort.attrs["to_apply"]) is not None


def first_in_order(graph: Graph, sort: Instruction, operands: list[Tensor], count: int, from_end: bool) -> list[Tensor]:
    """The first or the last few that a sort would give."""
    (axis,), comparator = sort.attrs["dimensions"], sort.attrs["to_apply"]
    moved = [x.move(axis, x.rank - 1) for x in operands]
    rows = [x.reshape(-1, x.dims[-1]) for x in moved]
    key = only_result(comparator, comparator.root.operands[0])
    first, *rest = (x for x in rows for _ in range(2))
    keys = first.apply("map", *rest, to_apply=key)
    if keys.dtype.is_float and not is_total_order(comparator.root.attrs, keys.dtype):
        keys = keys.equal(0).select(0, keys)  # the two zeros are equal here, and would not be in `topk`
    largest = (_key_order(comparator) == "descending") != from_end
    _, places = tensors(
        graph, graph.make("topk", (keys.reverse(1) if from_end else keys).node, k=count, largest=largest)
    )
    places = (keys.dims[1] - 1 - places).reverse(1) if from_end else places
    return [_along_rows(x, places).reshape(*moved[0].dims[:-1], count).move(moved[0].rank - 1, axis) for x in rows]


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
