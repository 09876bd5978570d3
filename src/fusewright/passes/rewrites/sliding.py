"""Wide windows as running totals, so that a result costs the same whatever the window's size.

Nothing is ever subtracted, so an infinity or a huge term affects only the windows that hold it.
"""

from __future__ import annotations

import math

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.combiners import may_repeat, neutral, plain_opcode, scan_axis
from fusewright.ir.graph.dtypes import S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.tensors import Tensor, iota, tensors
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule

# As many terms as the interpreter, too, takes in order with a combiner that it does not know.
_LONGEST_IN_ORDER = 1024


class _Windows:
    """Writes windows of one op's combiner, whose initial value may be counted any number of times."""

    def __init__(self, graph: Graph, op: Instruction) -> None:
        self.operand, self.init = tensors(graph, op.operands)
        self._combiner = op.attrs["to_apply"]

    def combine(self, earlier: Tensor, later: Tensor) -> Tensor:
        return earlier.op("map", later, to_apply=self._combiner)

    def along(self, x: Tensor, axis: int, dim: WindowDim) -> Tensor:
        window = tuple(dim if n == axis else WindowDim(1) for n in range(x.rank))
        return x.apply("reduce-window", self.init, window=window, to_apply=self._combiner)

    def running(self, x: Tensor, axis: int, backwards: bool) -> Tensor:
        size = x.dims[axis]
        return self.along(x, axis, WindowDim(size, high=size - 1) if backwards else WindowDim(size, low=size - 1))

    def split(self, x: Tensor, axis: int, *sizes: int) -> Tensor:
        """The axis as several, filled up or cut to fit."""
        fitted = x.pad(axis, 0, math.prod(sizes) - x.dims[axis], self.init)
        return fitted.reshape(*x.dims[:axis], *sizes, *x.dims[axis + 1 :])


def _long_axes(op: Instruction) -> list[int]:
    return [axis for axis, dim in enumerate(op.attrs["window"]) if dim[:6] != WindowDim(1)[:6]]


def _is_regroupable(op: Instruction) -> bool:
    return bool(plain_opcode(op.attrs["to_apply"])) and may_repeat(op.operands[-1], op.attrs["to_apply"])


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
    if x.opcode != "pad" or not _is_regroupable(op):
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
    x = windows.operand
    for axis in axes:
        x = windows.along(x, axis, window[axis])
    return x.node


@rule("reduce-window", optional=True)
def slide_by_running_totals(graph: Graph, op: Instruction) -> Tree | None:
    """Cut the axis into blocks as long as the window. A window is then the end of one and the start of the next.

    This is van Herk's, and Gil and Werman's, method.
    """
    if len(axes := _long_axes(op)) != 1 or not _is_regroupable(op):
        return None
    (axis,) = axes
    size, stride, low, high, base_dilation, gap, _ = op.attrs["window"][axis]
    if (low, high, base_dilation) != (0, 0, 1) or not cost.slides(size, stride) or op.shape.dims[axis] <= cost.RUN:
        return None
    windows = _Windows(graph, op)
    x, count = windows.operand, (op.shape.dims[axis] - 1) * stride + 1
    if gap * math.prod(x.dims[axis + 1 :]) >= cost.RUN:
        return _slide(windows, x, axis, size, gap, count).slice(axis, 0, count, stride).node
    runs, rest = divmod(size, cost.RUN)
    of_runs = windows.along(x, axis, WindowDim(cost.RUN, window_dilation=gap))
    totals = _slide(windows, of_runs, axis, runs, gap * cost.RUN, count)
    for tap in range(size - rest, size):
        totals = windows.combine(totals, x.slice(axis, tap * gap, tap * gap + count))
    return totals.slice(axis, 0, count, stride).node


def _slide(windows: _Windows, x: Tensor, axis: int, size: int, gap: int, count: int) -> Tensor:
    """The first `count` windows of `size` terms that lie `gap` apart."""
    blocks = (-(-count // (size * gap)), size, gap)
    ends = windows.running(windows.split(x, axis, *blocks), axis + 1, backwards=True)
    lasts = windows.split(x.slice(axis, (size - 1) * gap, x.dims[axis]), axis, *blocks)
    is_later_block = iota(x.maker, S32, lasts.dims, axis + 1) > 0
    starts = windows.running(is_later_block.select(lasts, windows.init), axis + 1, backwards=False)
    return windows.combine(ends, starts).reshape(*x.dims[:axis], -1, *x.dims[axis + 1 :]).slice(axis, 0, count)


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


def _scan_in_blocks(windows: _Windows, axis: int, backwards: bool) -> Instruction:
    """Total each block on its own, and then combine it with the total of all the blocks before."""
    x = windows.operand
    blocks = windows.split(x, axis, -(-x.dims[axis] // cost.SCAN_BLOCK), cost.SCAN_BLOCK)
    inside = windows.running(blocks, axis + 1, backwards)
    last, shift = (0, -1) if backwards else (cost.SCAN_BLOCK - 1, 1)
    totals = windows.running(inside.slice(axis + 1, last, last + 1), axis, backwards)
    before = totals.pad(axis, shift, -shift, windows.init)
    whole = windows.combine(inside, before) if backwards else windows.combine(before, inside)
    return whole.reshape(*x.dims[:axis], -1, *x.dims[axis + 1 :]).slice(axis, 0, x.dims[axis]).node
