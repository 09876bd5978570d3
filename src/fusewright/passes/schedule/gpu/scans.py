"""A running total is a loop in order, which one thread would run. A long one is cut into blocks while still a graph."""

from __future__ import annotations

from fusewright.ir.graph.attributes import PadDim, SliceDim, WindowDim
from fusewright.ir.graph.combiners import plain_opcode, scan_axis
from fusewright.ir.graph.instructions import Instruction
from fusewright.passes.rewrites.graph import Graph, Rules, Tree

_BLOCK = 32
_LONG = 512
_ENOUGH_ROWS = 1 << 15


def scan_in_blocks(graph: Graph, op: Instruction) -> Tree | None:
    """Total each block on its own, and then add to it the total of all the blocks before."""
    scan, combiner = scan_axis(op), op.attrs["to_apply"]
    if scan is None or not plain_opcode(combiner):
        return None
    (axis, backwards), (x, init), dims = scan, op.operands, op.shape.dims
    length, blocks = dims[axis], -(-dims[axis] // _BLOCK)
    if length < _LONG or op.shape.size // length >= _ENOUGH_ROWS:
        return None

    def pad(array: Instruction, low: int, high: int) -> Instruction:
        padding = (PadDim(low, high) if n == axis else PadDim(0, 0) for n in range(len(dims)))
        return graph.op("pad", array, init, padding=tuple(padding))

    def cut(array: Instruction, at: int, start: int, stop: int) -> Instruction:
        spans = (SliceDim(start, stop) if n == at else SliceDim(0, size) for n, size in enumerate(array.shape.dims))
        return graph.op("slice", array, slice=tuple(spans))

    def running(array: Instruction, at: int) -> Instruction:
        size = array.shape.dims[at]
        long = WindowDim(size, high=size - 1) if backwards else WindowDim(size, low=size - 1)
        window = tuple(long if n == at else WindowDim(1) for n in range(array.shape.rank))
        return graph.op("reduce-window", array, init, window=window, to_apply=combiner)

    def with_axis(*sizes: int) -> tuple[int, ...]:
        return (*dims[:axis], *sizes, *dims[axis + 1 :])

    inside = running(graph.reshape(pad(x, 0, blocks * _BLOCK - length), with_axis(blocks, _BLOCK)), axis + 1)
    last, shift = (0, -1) if backwards else (_BLOCK - 1, 1)
    totals = running(graph.reshape(cut(inside, axis + 1, last, last + 1), with_axis(blocks)), axis)
    kept = [n for n in range(len(dims) + 1) if n != axis + 1]
    whole = graph.op(combiner.root.opcode, graph.broadcast(pad(totals, shift, -shift), inside.shape.dims, kept), inside)
    return cut(graph.reshape(whole, with_axis(blocks * _BLOCK)), axis, 0, length)


GPU_RULES: Rules = {"reduce-window": [scan_in_blocks]}
