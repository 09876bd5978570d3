"""A ragged dot, as a loop over pieces of its ragged axis. A piece has a fixed length, and serves one group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.dtypes import F32, S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.linear import ragged_leading_axes
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, iota, tensors
from fusewright.passes.cost import contractions as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.repetition import repeat
from fusewright.passes.rewrites.rules import rule

_DOT_AXES = ("lhs_batch_dims", "lhs_contracting_dims", "rhs_batch_dims", "rhs_contracting_dims")


@rule("ragged-dot")
def dot_for_each_piece(graph: Graph, op: Instruction) -> Tree | None:
    lhs, rhs, sizes = tensors(graph, op.operands)
    axes = {name: op.attrs[name] for name in (*_DOT_AXES, "operand_precision")}
    (ragged,), batch, contracting = op.attrs["lhs_ragged_dims"], axes["lhs_batch_dims"], axes["lhs_contracting_dims"]
    if ragged in batch:
        return lhs.apply("dot", rhs, shape=op.shape, **axes).node
    if not sizes.dims[-1] or not lhs.node.shape.size:
        return graph.full(op.shape, 0)
    leading = ragged_leading_axes(lhs.rank, ragged, batch, contracting) if sizes.rank > 1 else ()
    height = cost.ragged_piece(graph.target, lhs.dims[ragged], sizes.dims[-1])
    pieces = _Pieces(sizes.convert(S64), leading, ragged, lhs.dims[ragged], height)

    def add_to_group(trip: Tensor, stack: Tensor) -> list[Tensor]:
        piece = pieces.at(trip)
        paired = dict(zip(axes["rhs_batch_dims"] + axes["rhs_contracting_dims"], batch + contracting))

        def own(x: Tensor, order: Sequence[int]) -> Tensor:
            terms = x.window(order.index(ragged), piece.start, height)
            return pieces.is_own(piece, terms.dims, order).select(terms, 0)

        left, right = own(lhs, range(lhs.rank)), own(rhs, [paired.get(axis, -1) for axis in range(rhs.rank)])
        product = left.apply("dot", right, shape=Shape(stack.dtype, stack.dims[1:]), **axes)
        return [stack.put(0, piece.group, stack.at(0, piece.group) + product)]

    def fill_rows(trip: Tensor, rows: Tensor) -> list[Tensor]:
        piece, (hidden,) = pieces.at(trip), op.attrs["rhs_group_dims"]
        moved = {name: tuple(axis - (axis > hidden) for axis in axes[name]) for name in _DOT_AXES[2:]}
        order = [*batch, *(axis for axis in range(lhs.rank) if axis not in batch + contracting)]
        left, old = lhs.window(ragged, piece.start, height), rows.window(order.index(ragged), piece.start, height)
        product = left.apply("dot", rhs.at(hidden, piece.group), shape=old.node.shape, **(axes | moved))
        new = pieces.is_own(piece, old.dims, order).select(product, old)
        return [rows.overwrite(order.index(ragged), piece.start, new)]

    dtype = op.shape.dtype
    is_rounded_once = ragged in contracting and dtype.is_float and dtype.bits < 32
    zeros = Tensor(graph, graph.full(Shape(F32 if is_rounded_once else dtype, op.shape.dims), 0))
    (result,) = repeat(graph, pieces.count, [zeros], add_to_group if ragged in contracting else fill_rows)
    return result.convert(dtype).node


class _Piece(NamedTuple):
    group: Tensor
    first: Tensor
    start: Tensor  # before the first of its own rows, if it would otherwise pass the end of the axis


class _Pieces:
    """Each group has enough of them to cover it, wherever it lies for any index of the `leading` axes."""

    def __init__(self, sizes: Tensor, leading: Sequence[int], ragged: int, length: int, height: int) -> None:
        self._leading, self._ragged, self._length, self._height = leading, ragged, length, height
        ends = _running_total(sizes)
        self._bounds = [x.op("maximum", 0).op("minimum", length) for x in (ends - sizes, ends)]
        others = range(sizes.rank - 1)
        self._firsts = self._bounds[0].reduce("minimum", length, *others)
        spans = (self._bounds[1].reduce("maximum", 0, *others) - self._firsts).op("maximum", 0)
        self._counts = (spans + (height - 1)).op("divide", height)
        self._ends = _running_total(self._counts)
        self.count = self._counts.reduce("add", 0, 0)

    def at(self, number: Tensor) -> _Piece:
        group = (self._ends <= number).convert(S64).reduce("add", 0, 0)
        first = (self._firsts + (self._counts - self._ends) * self._height).at(0, group) + number * self._height
        return _Piece(group, first, first.op("minimum", self._length - self._height))

    def is_own(self, piece: _Piece, dims: Sequence[int], order: Sequence[int]) -> Tensor:
        """Over that piece of an array whose first axes, in that `order`, are the left operand's."""
        low, high = (x.at(x.rank - 1, piece.group).spread(dims, map(order.index, self._leading)) for x in self._bounds)
        position = iota(low.maker, S64, dims, order.index(self._ragged)) + piece.start
        return (position >= low.op("maximum", piece.first)) & (position < high)


def _running_total(x: Tensor) -> Tensor:
    window = (*[WindowDim(1)] * (x.rank - 1), WindowDim(x.dims[-1], low=x.dims[-1] - 1))
    return x.apply("reduce-window", x.like(0), window=window, to_apply=x.combiner("add"))
