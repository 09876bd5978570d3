"""Wide windows as running totals, so that a result costs the same whatever the window's size.

Nothing is ever subtracted, so an infinity or a huge term affects only the windows that hold it.
"""

from __future__ import annotations

import math

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.combiners import may_repeat, neutral, picks_a_term, plain_opcode, scan_axis
from fusewright.ir.graph.dtypes import S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import only_result, result_list, splat
from fusewright.ir.graph.tensors import Tensor, iota, tensors
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree, leaves, nest
from fusewright.passes.rewrites.rules import rule

# As many terms as the interpreter, too, takes in order with a combiner that it does not know.
_LONGEST_IN_ORDER = 1024


Terms = list[Tensor]  # an array for each of the combiner's results


class _Windows:
    """Writes windows of one op's combiner, whose initial values may be counted any number of times."""

    def __init__(self, graph: Graph, op: Instruction) -> None:
        self._graph, self._combiner, self._shape = graph, op.attrs["to_apply"], op.shape
        count = len(op.operands) // 2
        self.operands, self.inits = tensors(graph, op.operands[:count]), tensors(graph, op.operands[count:])

    def result(self, terms: Terms) -> Tree:
        return nest(self._shape, (x.node for x in terms))

    def combine(self, earlier: Terms, later: Terms) -> Terms:
        functions = (only_result(self._combiner, result) for result in result_list(self._combiner))
        return [earlier[0].op("map", *earlier[1:], *later, to_apply=function) for function in functions]

    def along(self, terms: Terms, axis: int, dim: WindowDim) -> Terms:
        window = tuple(dim if n == axis else WindowDim(1) for n in range(terms[0].rank))
        operands = (x.node for x in (*terms, *self.inits))
        made = self._graph.make("reduce-window", *operands, window=window, to_apply=self._combiner)
        return tensors(self._graph, leaves(made))

    def running(self, terms: Terms, axis: int, backwards: bool) -> Terms:
        size = terms[0].dims[axis]
        return self.along(terms, axis, WindowDim(size, high=size - 1) if backwards else WindowDim(size, low=size - 1))

    def split(self, terms: Terms, axis: int, *sizes: int) -> Terms:
        """The axis as several, filled up or cut to fit."""
        dims = terms[0].dims
        fitted = (x.pad(axis, 0, math.prod(sizes) - dims[axis], init) for x, init in zip(terms, self.inits))
        return [x.reshape(*dims[:axis], *sizes, *dims[axis + 1 :]) for x in fitted]

    def joined(self, terms: Terms, axis: int, count: int) -> Terms:
        """The first so many along an axis that `split` has made several of."""
        dims = self.operands[0].dims
        return _sliced([x.reshape(*dims[:axis], -1, *dims[axis + 1 :]) for x in terms], axis, 0, count)


def _sliced(terms: Terms, axis: int, start: int, limit: int, stride: int = 1) -> Terms:
    return [x.slice(axis, start, limit, stride) for x in terms]


def _long_axes(op: Instruction) -> list[int]:
    return [axis for axis, dim in enumerate(op.attrs["window"]) if dim[:6] != WindowDim(1)[:6]]


def _is_regroupable(op: Instruction) -> bool:
    combiner = op.attrs["to_apply"]
    return may_repeat(op.operands[-1], combiner) if plain_opcode(combiner) else picks_a_term(combiner)


@rule("reduce-window", optional=True)
def count_initial_value_last(graph: Graph, op: Instruction) -> Tree | None:
    """The rules below may then start from the neutral value as often as they like."""
    opcode, window = plain_opcode(op.attrs["to_apply"]), op.attrs["window"]
    is_wide = cost.slides(math.prod(dim.size for dim in window), math.prod(dim.stride for dim in window))
    if not opcode or _is_regroupable(op) or not is_wide or any(dim[2:5] != (0, 0, 1) for dim in window):
        return None
    x, init = tensors(graph, op.operands)
    return x.apply("reduce-window", x.like(neutral(opcode, x.dtype)), **op.attrs).op(opcode, init).node


@rule("reduce-window", optional=True)
def running_total_of_padded(graph: Graph, op: Instruction) -> Tree | None:
    x, init = op.operands[0], op.operands[-1]
    if x.opcode != "pad" or op.shape.is_tuple or not _is_regroupable(op):
        return None
    fill, window = x.operands[1], op.attrs["window"]
    if not (fill is init or (splat(fill) is not None and splat(fill) == splat(init))):
        return None
    if any(dim[2:5] != (0, 0, 1) for dim in window):
        return None
    pairs = zip(window, x.attrs["padding"])
    window = tuple(dim._replace(low=low, high=high, base_dilation=gap + 1) for dim, (low, high, gap) in pairs)
    inner = graph.plain(op.opcode, op.shape, [x.operands[0], init], **{**op.attrs, "window": window})
    return graph.emit(op.opcode, op.shape, inner.operands, inner.attrs) if scan_axis(inner) else None


@rule("reduce-window", optional=True)
def one_axis_at_a_time(graph: Graph, op: Instruction) -> Tree | None:
    axes, window = _long_axes(op), op.attrs["window"]
    if len(axes) < 2 or not _is_regroupable(op):
        return None
    sizes, strides = [window[axis].size for axis in axes], [window[axis].stride for axis in axes]
    if not cost.separates(sizes, strides) and not any(map(cost.slides, sizes, strides)):
        return None
    windows = _Windows(graph, op)
    terms = windows.operands
    for axis in reversed(axes):  # which keeps the terms in their order
        terms = windows.along(terms, axis, window[axis])
    return windows.result(terms)


@rule("reduce-window", optional=True)
def slide_by_running_totals(graph: Graph, op: Instruction) -> Tree | None:
    """Cut the axis into blocks as long as the window. A window is then the end of one and the start of the next.

    This is van Herk's, and Gil and Werman's, method.
    """
    if len(axes := _long_axes(op)) != 1 or not _is_regroupable(op):
        return None
    (axis,) = axes
    size, stride, low, high, base_dilation, gap, _ = op.attrs["window"][axis]
    results = next(op.shape.leaves()).dims[axis]
    if (low, high, base_dilation) != (0, 0, 1) or not cost.slides(size, stride) or results <= cost.RUN:
        return None
    windows = _Windows(graph, op)
    terms, count = windows.operands, (results - 1) * stride + 1
    if gap * math.prod(terms[0].dims[axis + 1 :]) >= cost.RUN:
        totals = _slide(windows, terms, axis, size, gap, count)
    else:
        runs, rest = divmod(size, cost.RUN)
        of_runs = windows.along(terms, axis, WindowDim(cost.RUN, window_dilation=gap))
        totals = _slide(windows, of_runs, axis, runs, gap * cost.RUN, count)
        for tap in range(size - rest, size):
            totals = windows.combine(totals, _sliced(terms, axis, tap * gap, tap * gap + count))
    return windows.result(_sliced(totals, axis, 0, count, stride))


def _slide(windows: _Windows, terms: Terms, axis: int, size: int, gap: int, count: int) -> Terms:
    """The first `count` windows of `size` terms that lie `gap` apart."""
    blocks = (-(-count // (size * gap)), size, gap)
    ends = windows.running(windows.split(terms, axis, *blocks), axis + 1, backwards=True)
    lasts = windows.split(_sliced(terms, axis, (size - 1) * gap, terms[0].dims[axis]), axis, *blocks)
    is_later_block = iota(lasts[0].maker, S32, lasts[0].dims, axis + 1) > 0
    later = [is_later_block.select(x, init) for x, init in zip(lasts, windows.inits)]
    return windows.joined(windows.combine(ends, windows.running(later, axis + 1, backwards=False)), axis, count)


@rule("reduce-window")
def keep_running_total_accurate(graph: Graph, op: Instruction) -> Tree | None:
    """Such as a running logaddexp, which in order stops growing. Lowering keeps a plain sum accurate by itself."""
    scan = scan_axis(op)
    if not scan or not op.shape.dtype.is_float or plain_opcode(op.attrs["to_apply"]):
        return None
    return _scan_in_blocks(_Windows(graph, op), *scan) if op.shape.dims[scan[0]] > _LONGEST_IN_ORDER else None


@rule("reduce-window", optional=True)
def share_running_total(graph: Graph, op: Instruction) -> Tree | None:
    scan = scan_axis(op)
    if not scan or not plain_opcode(op.attrs["to_apply"]):
        return None
    length = op.shape.dims[scan[0]]
    pays = cost.scans_in_blocks(graph.target, length, op.shape.size // length)
    return _scan_in_blocks(_Windows(graph, op), *scan) if pays else None


def _scan_in_blocks(windows: _Windows, axis: int, backwards: bool) -> Tree:
    """Total each block on its own, and then combine it with the total of all the blocks before."""
    length = windows.operands[0].dims[axis]
    blocks = windows.split(windows.operands, axis, -(-length // cost.SCAN_BLOCK), cost.SCAN_BLOCK)
    inside = windows.running(blocks, axis + 1, backwards)
    last, shift = (0, -1) if backwards else (cost.SCAN_BLOCK - 1, 1)
    totals = windows.running(_sliced(inside, axis + 1, last, last + 1), axis, backwards)
    before = [x.pad(axis, shift, -shift, init) for x, init in zip(totals, windows.inits)]
    whole = windows.combine(inside, before) if backwards else windows.combine(before, inside)
    return windows.result(windows.joined(whole, axis, length))
