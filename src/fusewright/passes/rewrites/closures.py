"""Turns regions, which use values from around them, into the closed computations of `while` and `conditional`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.queries import live
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.rewrites.graph import Graph, Region, leaves

# These cost nothing where they are used, so a region gets its own copy and not their stored value.
_COPIED_INSIDE = frozenset({"constant", "iota", "broadcast", "reshape"})


@dataclass(eq=False, repr=False)
class Open:
    """A finished region, with the stand-ins for its share of a loop's state, and its results."""

    name: str
    region: Region
    carried: list[Instruction]
    results: list[Instruction]
    inside: list[Instruction] = field(default_factory=list)

    def captures(self, graph: Graph) -> list[Instruction]:
        """Drop what is dead, copy in what is free, and list what else comes from outside."""
        own = live(self.region.instructions, self.results)
        seen = {*own, *self.carried}
        copied: list[Instruction] = []
        captured: list[Instruction] = []
        used = [*(operand for instruction in own for operand in instruction.operands), *self.results]
        pending = [(value, False) for value in reversed(used)]  # and whether its operands have been reached
        while pending:
            value, is_ready = pending.pop()
            if is_ready:
                copied.append(value)
            elif value not in seen:
                seen.add(value)
                is_free = value.opcode in _COPIED_INSIDE and all(x.opcode != "broadcast" for x in value.operands)
                if is_free or value in graph.recomputed:
                    pending += [(value, True), *((operand, False) for operand in reversed(value.operands))]
                else:
                    captured.append(value)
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
        inside, root = self._copy_inside(graph, new, results)
        return Computation(self.name, [parameter, *inside], root)

    def close_as_function(self, graph: Graph, given: Sequence[Instruction]) -> Computation:
        """With a parameter for each of them."""
        new = {value: graph.plain("parameter", value.shape, number=n) for n, value in enumerate(given)}
        return Computation(self.name, *self._copy_inside(graph, new, self.results))

    def _copy_inside(
        self, graph: Graph, new: dict[Instruction, Instruction], results: Sequence[Instruction] | Instruction
    ) -> tuple[list[Instruction], Instruction]:
        """`new` has what stands for each given value. The instructions begin with those, and the root comes too."""
        for old in self.inside:
            operands = tuple(new[operand] for operand in old.operands)
            new[old] = Instruction(old.name, old.opcode, old.shape, operands, old.attrs, old.place, old.metadata)
        if isinstance(results, Instruction):
            return [*new.values()], new[results]
        root = graph.plain("tuple", Shape.tuple_of(x.shape for x in results), [new[x] for x in results])
        return [*new.values(), root], root


def holds_data(shape: Shape) -> bool:
    return shape.is_array and shape.size > 0


def placeholders(graph: Graph, shapes: Sequence[Shape]) -> list[Instruction]:
    return [graph.add(graph.plain("parameter", shape, number=n)) for n, shape in enumerate(shapes)]


class Guard(NamedTuple):
    """What is computed once before a loop, but only if the loop `runs` at all."""

    region: Region
    runs: Instruction


def close_loop(
    graph: Graph, condition: Open, body: Open, inits: Sequence[Instruction], guard: Guard | None = None
) -> list[Instruction]:
    """The loop's final state. What it captures rides along at the end of the tuple."""
    captured = list(dict.fromkeys([*condition.captures(graph), *body.captures(graph)]))
    guarded = _behind_guard(graph, guard, captured) if guard else {}
    start = graph.tuple_of([*inits, *(guarded.get(value, value) for value in captured)])
    loop = graph.plain(
        "while",
        start.shape,
        [start],
        condition=condition.close(graph, [*condition.carried, *captured], condition.results[0]),
        body=body.close(graph, [*body.carried, *captured], [*body.results, *captured]),
    )
    return leaves(graph.results(graph.add(loop)))[: len(inits)]


def _behind_guard(graph: Graph, guard: Guard, captured: Sequence[Instruction]) -> dict[Instruction, Instruction]:
    inside = set(guard.region.instructions)
    values = [value for value in captured if value in inside]
    if not values:
        return {}
    with graph.region(repeats=False) as idle:
        unused = [graph.full(value.shape, 0) for value in values]
    branches = [Open(graph.origin.name, guard.region, [], values), Open(graph.origin.name, idle, [], unused)]
    return dict(zip(values, close_conditional(graph, guard.runs, branches)))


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
        captured = branch.captures(graph)
        operands.append(graph.tuple_of(captured))
        computations.append(branch.close(graph, captured, branch.results))
    shape = computations[0].root.shape
    choice = graph.plain("conditional", shape, [selector, *operands], branch_computations=tuple(computations))
    for n, value in zip(varying, leaves(graph.results(graph.add(choice)))):
        results[n] = value
    return results
