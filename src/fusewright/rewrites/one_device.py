"""Ops whose values are known, given one device and static shapes."""

from __future__ import annotations

from fusewright.hlo.graph import Instruction
from fusewright.rewrites.graph import Graph, Tree, nest
from fusewright.rewrites.rules import rule


@rule("partition-id", "replica-id")
def first_device(graph: Graph, op: Instruction) -> Tree | None:
    return graph.full(op.shape, 0)


@rule("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-broadcast", "collective-permute")
def exchange_with_oneself(graph: Graph, op: Instruction) -> Tree | None:
    receives = op.opcode != "collective-permute" or op.attrs["source_target_pairs"]
    return nest(op.shape, (x if receives else graph.full(x.shape, 0) for x in op.operands))


@rule("get-dimension-size")
def static_size(graph: Graph, op: Instruction) -> Tree | None:
    return graph.full(op.shape, op.operands[0].shape.dims[op.attrs["dimensions"][0]])
