"""`scan`, as a loop along one axis."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor, tensors
from fusewright.passes.rewrites.graph import Graph, Tree, nest
from fusewright.passes.rewrites.repetition import call, repeat
from fusewright.passes.rewrites.rules import rule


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
