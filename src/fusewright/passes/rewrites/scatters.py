"""Scatters that are really one update, or whose sums need a wider type."""

from __future__ import annotations

from fusewright.ir.graph.attributes import SliceDim
from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.dtypes import F32, PRED, S32, S64
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import tensors
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("scatter", optional=True)
def update_one_window(graph: Graph, scatter: Instruction) -> Tree | None:
    """JAX spells x.at[i].set(y) as a scatter. As an update it is an ordinary loop, which can be split among threads."""
    attrs = scatter.attrs
    if scatter.shape.is_tuple or attrs["input_batching_dims"]:
        return None
    x, indices, updates = scatter.operands
    targets = attrs["scatter_dims_to_operand_dims"]
    window = [updates.shape.dims[axis] for axis in attrs["update_window_dims"]]
    if indices.shape.size != len(targets) or Shape(x.shape.dtype, window).size != updates.shape.size:
        return None
    for axis in sorted(attrs["inserted_window_dims"]):
        window.insert(axis, 1)
    wide = S32 if indices.shape.dtype is S32 and x.shape.size < 2**31 else S64  # which some GPUs lack
    zero = graph.constant(wide, 0)
    starts = [zero] * x.shape.rank
    inside = graph.constant(PRED, True)
    vector = graph.reshape(indices, [len(targets)])
    for n, axis in enumerate(targets):
        start = starts[axis] = graph.convert(
            graph.reshape(graph.op("slice", vector, slice=(SliceDim(n, n + 1),)), ()), wide
        )
        last = graph.constant(wide, x.shape.dims[axis] - window[axis])
        inside = graph.op("and", inside, graph.op("compare", start, zero, direction="GE"))
        inside = graph.op("and", inside, graph.op("compare", start, last, direction="LE"))
    old = graph.op("dynamic-slice", x, *starts, dynamic_slice_sizes=tuple(window))
    new = graph.op(
        "map", old, graph.reshape(updates, window), dimensions=tuple(range(len(window))), to_apply=attrs["to_apply"]
    )
    return graph.op(
        "dynamic-update-slice", x, graph.op("select", graph.broadcast(inside, window, ()), new, old), *starts
    )


@rule("scatter")
def add_narrow_floats_in_f32(graph: Graph, scatter: Instruction) -> Tree | None:
    dtype, opcode = scatter.shape.dtype, plain_opcode(scatter.attrs["to_apply"])
    if not opcode or not dtype.is_float or dtype.bits >= 32:
        return None
    x, indices, updates = tensors(graph, scatter.operands)
    if not cost.widens_scatter(updates.node.shape.size, scatter.shape.size):
        return None
    wide = x.convert(F32)
    attrs = {**scatter.attrs, "to_apply": wide.combiner(opcode)}
    return wide.apply("scatter", indices, updates.convert(F32), **attrs).convert(dtype).node


@rule("map", optional=True)
def map_one_op(graph: Graph, op: Instruction) -> Tree | None:
    function: Computation = op.attrs["to_apply"]
    root = function.root
    if root.opcode == "parameter":
        return op.operands[function.parameters.index(root)]
    if plain_opcode(function):
        return graph.op(root.opcode, *(op.operands[x.attrs["number"]] for x in root.operands))
    return None
