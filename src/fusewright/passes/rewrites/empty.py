"""Ops that read an empty array and still give something. With these gone, no kernel meets an axis of extent 0."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.passes.rewrites.graph import Graph, Tree, nest
from fusewright.passes.rewrites.rules import rule


@rule("reduce", "reduce-window")
def reduce_nothing(graph: Graph, reduce: Instruction) -> Tree | None:
    shapes = list(reduce.shape.leaves())
    if reduce.operands[0].shape.size and shapes[0].size:
        return None
    inits = reduce.operands[len(shapes) :]
    return nest(reduce.shape, (graph.broadcast(init, shape.dims, ()) for init, shape in zip(inits, shapes)))


@rule("dot", "convolution", "gather")
def zeros_from_nothing(graph: Graph, op: Instruction) -> Tree | None:
    if op.opcode == "gather" and op.operands[0].shape.size:
        return None  # an empty index vector is never read
    return None if all(operand.shape.size for operand in op.operands) else graph.full(op.shape, 0)


@rule("sort", "topk")
def sort_nothing(graph: Graph, sort: Instruction) -> Tree | None:
    shapes = list(sort.shape.leaves())
    return None if shapes[0].size else nest(sort.shape, map(graph.nothing, shapes))


@rule("pad")
def pad_nothing(graph: Graph, pad: Instruction) -> Tree | None:
    x, value = pad.operands
    return None if x.shape.size else graph.broadcast(value, pad.shape.dims, ())


@rule("concatenate")
def join_only_something(graph: Graph, join: Instruction) -> Tree | None:
    parts = [part for part in join.operands if part.shape.size]
    return graph.emit("concatenate", join.shape, parts, join.attrs) if len(parts) < len(join.operands) else None


@rule("dynamic-update-slice")
def update_nothing(graph: Graph, update: Instruction) -> Tree | None:
    return None if update.operands[1].shape.size else update.operands[0]


@rule("scatter")
def scatter_nothing(graph: Graph, scatter: Instruction) -> Tree | None:
    if scatter.operands[0].shape.size and scatter.operands[-1].shape.size:
        return None
    return nest(scatter.shape, iter(scatter.operands))


@rule("select-and-scatter")
def select_nothing(graph: Graph, op: Instruction) -> Tree | None:
    _, source, init = op.operands
    return None if source.shape.size else graph.broadcast(init, op.shape.dims, ())
