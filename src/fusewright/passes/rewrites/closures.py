"""Turns regions, which use values from around them, into the closed computations of `while` and `conditional`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.queries import live
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.rewrites.graph import Graph, Region, leaves

# These cost nothing where they are used, so a region gets its own copy and not their stored value.
_COPIED_INSIDE = frozenset({"constant", "iota", "broadcast", "reshape"})


@dataclass
class Open:
    """A finished region, with the stand-ins for its share of a loop's state, and its results."""

    name: str
    region: Region
    carried: list[Instruction]
    results: list[Instruction]
    inside: list[Instruction] = field(default_factory=list)

    def captures(self) -> list[Instruction]:
        """Drop what is dead, copy in what is free, and list what else comes from outside."""
        own = live(self.region.instructions, self.results)
        seen = {*own, *self.carried}
        copied: list[Instruction] = []
        captured: list[Instruction] = []

        def reach(value: Instruction) -> None:
            if value in seen:
                return
            seen.add(value)
            if value.opcode in _COPIED_INSIDE and all(x.opcode != "broadcast" for x in value.operands):
                for operand in value.operands:
                    reach(operand)
                copied.append(value)
            else:
                captured.append(value)

        for value in [*(operand for instruction in own for operand in instruction.operands), *self.results]:
            reach(value)
        self.inside = [*copied, *(instruction for instruction in own if instruction.opcode != "parameter")]
        return captured

    def close(
        self, graph: Graph, given: Sequence[Instruction], results: Sequence[Instruction] | Instruction
    ) -> Computation:
        """A computation whose one parameter is a tuple of the `given` values."""
        parameter = graph.plain("parameter", Shape.tuple_of(value.shape for value in given), number=0)
        new = {
            value: graph.plain("get-tuple-element", value.shape, [parameter], index=n) for n, value in enumerate(given)
        }
        for old in self.inside:
            operands = tuple(new[operand] for operand in old.operands)
            new[old] = Instruction(old.name, old.opcode, old.shape, operands, old.attrs, old.place, old.metadata)
        instructions = [parameter, *new.values()]
        if isinstance(results, Instruction):
            return Computation(self.name, instructions, new[results])
        root = graph.plain("tuple", Shape.tuple_of(x.shape for x in results), [new[x] for x in results])
        return Computation(self.name, [*instructions, root], root)


def holds_data(shape: Shape) -> bool:
    return shape.is_array and shape.size > 0


def placeholders(graph: Graph, shapes: Sequence[Shape]) -> list[Instruction]:
    return [graph.add(graph.plain("parameter", shape, number=n)) for n, shape in enumerate(shapes)]


def close_loop(graph: Graph, condition: Open, body: Open, inits: Sequence[Instruction]) -> list[Instruction]:
    """The loop's final state. What it captures rides along at the end of the tuple."""
    captured = list(dict.fromkeys([*condition.captures(), *body.captures()]))
    start = graph.tuple_of([*inits, *captured])
    loop = graph.plain(
        "while",
        start.shape,
        [start],
        condition=condition.close(graph, [*condition.carried, *captured], condition.results[0]),
        body=body.close(graph, [*body.carried, *captured], [*body.results, *captured]),
    )
    return leaves(graph.results(graph.add(loop)))[: len(inits)]


def close_conditional(graph: Graph, selector: Instruction, branches: Sequence[Open]) -> list[Instruction]:
    """The results. One that every branch takes from outside does not go through the conditional."""
    results = list(branches[0].results)
    inside = set(branches[0].region.instructions)
    varying = [
        n
        for n, first in enumerate(results)
        if holds_data(first.shape) and (first in inside or any(branch.results[n] is not first for branch in branches))
    ]
    results = [result if holds_data(result.shape) else graph.nothing(result.shape) for result in results]
    operands, computations = [], []
    for branch in branches:
        branch.results = [branch.results[n] for n in varying]
        captured = branch.captures()
        operands.append(graph.tuple_of(captured))
        computations.append(branch.close(graph, captured, branch.results))
    shape = computations[0].root.shape
    choice = graph.plain("conditional", shape, [selector, *operands], branch_computations=tuple(computations))
    for n, value in zip(varying, leaves(graph.results(graph.add(choice)))):
        results[n] = value
    return results
