"""Ops that are a loop along one axis: `scan`, and a dot whose groups are taken in turn."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.dtypes import S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.linear import ragged_leading_axes
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, iota, tensors
from fusewright.passes.rewrites.graph import Graph, Tree, nest
from fusewright.passes.rewrites.repetition import call, repeat
from fusewright.passes.rewrites.rules import rule

_DOT_AXES = ("lhs_batch_dims", "lhs_contracting_dims", "rhs_batch_dims", "rhs_contracting_dims")


@rule("scan")
def scan_in_a_loop(graph: Graph, scan: Instruction) -> Tree | None:
    (axis,) = scan.attrs["dimensions"]
    operands, shapes = tensors(graph, scan.operands), list(scan.shape.leaves())
    inputs = operands[: len(operands) - scan.attrs["num_carries"]]
    count = len(shapes) - scan.attrs["num_carries"]
    length = inputs[0].dims[axis]

    def step(trip: Tensor, *state: Tensor) -> list[Tensor]:
        index = length - 1 - trip if scan.attrs["is_reverse"] else trip
        results = call(graph, scan.attrs["to_apply"], [*(x.at(axis, index) for x in inputs), *state[count:]])
        return [*(stack.put(axis, index, y) for stack, y in zip(state[:count], results)), *results[count:]]

    stacks = tensors(graph, (graph.full(shape, 0) for shape in shapes[:count]))
    return nest(scan.shape, (x.node for x in repeat(graph, length, [*stacks, *operands[len(inputs) :]], step)))


@rule("ragged-dot")
def dot_for_each_group(graph: Graph, op: Instruction) -> Tree | None:
    lhs, rhs, sizes = tensors(graph, op.operands)
    axes = {name: op.attrs[name] for name in (*_DOT_AXES, "operand_precision")}
    (ragged,), batch, contracting = op.attrs["lhs_ragged_dims"], axes["lhs_batch_dims"], axes["lhs_contracting_dims"]
    if ragged in batch:
        return lhs.apply("dot", rhs, shape=op.shape, **axes).node
    sizes, last, groups = sizes.convert(S64), sizes.rank - 1, sizes.dims[-1]
    result = Tensor(graph, graph.full(op.shape, 0))
    if not groups:
        return result.node
    window = (*[WindowDim(1)] * last, WindowDim(groups, low=groups - 1))
    ends = sizes.apply("reduce-window", sizes.like(0), window=window, to_apply=sizes.combiner("add"))
    leading = ragged_leading_axes(lhs.rank, ragged, batch, contracting) if last else ()

    def is_in(group: Tensor, dims: Sequence[int], order: Sequence[int]) -> Tensor:
        """Over an array whose first axes, in that `order`, are the left operand's."""
        end, size = (x.at(last, group).spread(dims, map(order.index, leading)) for x in (ends, sizes))
        position = iota(graph, S64, dims, order.index(ragged))
        return (position < end) & (position >= end - size)

    def contract_group(group: Tensor, stack: Tensor) -> list[Tensor]:
        paired = dict(zip(axes["rhs_batch_dims"] + axes["rhs_contracting_dims"], batch + contracting))
        left = is_in(group, lhs.dims, range(lhs.rank)).select(lhs, 0)
        right = is_in(group, rhs.dims, [paired.get(axis, -1) for axis in range(rhs.rank)]).select(rhs, 0)
        return [stack.put(0, group, left.apply("dot", right, shape=Shape(stack.dtype, stack.dims[1:]), **axes))]

    def fill_rows(group: Tensor, rows: Tensor) -> list[Tensor]:
        (hidden,) = op.attrs["rhs_group_dims"]
        moved = {name: tuple(axis - (axis > hidden) for axis in axes[name]) for name in _DOT_AXES[2:]}
        product = lhs.apply("dot", rhs.at(hidden, group), shape=op.shape, **(axes | moved))
        order = [*batch, *(axis for axis in range(lhs.rank) if axis not in batch + contracting)]
        return [is_in(group, rows.dims, order).select(product, rows)]

    return repeat(graph, groups, [result], contract_group if ragged in contracting else fill_rows)[0].node
