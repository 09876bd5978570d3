"""Loops and calls for expansions to write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.ir.definitions import each_device
from fusewright.ir.graph.dtypes import S32
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, constant, index_type, tensors
from fusewright.passes.rewrites import closures
from fusewright.passes.rewrites.graph import Graph, Tree, leaves


def repeat(
    graph: Graph,
    count: int | Tensor,
    inits: Sequence[Tensor],
    step: Callable[..., Sequence[Tensor]],
    hoists: bool = True,
) -> list[Tensor]:
    """The state after `count` trips of `state = step(trip, *state)`. Invariants move out only if it `hoists`."""
    start = [constant(graph, index_type(count), 0) if isinstance(count, int) else count.like(0), *inits]
    if isinstance(count, int) and count <= 1:
        return list(step(*start) if count else inits)
    changing = [n for n, x in enumerate(start) if closures.holds_data(x.node.shape)]

    def state(values: Sequence[Instruction]) -> list[Tensor]:
        replaced = dict(zip(changing, tensors(graph, values)))
        return [replaced.get(n, x) for n, x in enumerate(start)]

    def write(results_of: Callable[..., list[Tensor]]) -> closures.Open:
        with graph.region(repeats=hoists) as region:
            carried = closures.placeholders(graph, [start[n].node.shape for n in changing])
            results = [x.node for x in results_of(*state(carried)) if closures.holds_data(x.node.shape)]
        return closures.Open(graph.origin.name, region, carried, results)

    condition = write(lambda trip, *_: [trip < count])
    body = write(lambda trip, *rest: [trip + 1, *step(trip, *rest)])
    return state(closures.close_loop(graph, condition, body, [start[n].node for n in changing]))[1:]


def side_by_side(graph: Graph, count: int, step: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """The results of `step(n)` for each n below `count`, stacked. It becomes a program of its own, which tasks run."""
    with graph.region(repeats=False) as region:
        (number,) = closures.placeholders(graph, [Shape(S32)])
        opened = closures.Open(graph.origin.name, region, [number], [x.node for x in step(Tensor(graph, number))])
    captured = opened.captures(graph)
    function, rows = opened.close_as_function(graph, [number, *captured]), np.zeros((count, 1 + len(captured)), int)
    rows[:, 0] = range(count)
    return each_device.call_for_each(graph, function, rows, [graph.iota(S32, [count], 0), *captured])


def call(graph: Graph, computation: Computation, arguments: Sequence[Tensor]) -> list[Tensor]:
    return tensors(graph, leaves(replay(graph, computation, [x.node for x in arguments])))


def replay(graph: Graph, computation: Computation, arguments: Sequence[Tree], speculate: bool = False) -> Tree:
    """Write out a computation that is in normal form. To `speculate` is to run every branch, and select."""
    values: dict[Instruction, Any] = dict(zip(computation.parameters, arguments))
    for old in computation.instructions:
        operands = [values[operand] for operand in old.operands]
        if old.opcode == "tuple":
            values[old] = tuple(operands)
        elif old.opcode == "get-tuple-element":
            values[old] = operands[0][old.attrs["index"]]
        elif old.opcode == "conditional" and speculate:
            values[old] = _select_branch(graph, old.attrs["branch_computations"], *operands)
        elif old.opcode in ("while", "conditional"):
            whole = [graph.tuple_of(x) if isinstance(x, tuple) else x for x in operands]
            values[old] = graph.results(graph.add(graph.plain(old.opcode, old.shape, whole, **old.attrs)))
        elif old.opcode != "parameter":
            values[old] = graph.emit(old.opcode, old.shape, operands, old.attrs)
    result: Tree = values[computation.root]
    return result


def _select_branch(graph: Graph, branches: Sequence[Computation], selector: Instruction, *operands: Tree) -> Tree:
    *cases, results = (tensors(graph, leaves(replay(graph, f, [x], True))) for f, x in zip(branches, operands))
    chosen = Tensor(graph, selector)
    for number, case in enumerate(cases):
        taken = chosen.equal(number) if chosen.dtype.is_integer else chosen
        results = [taken.select(new, old) for new, old in zip(case, results)]
    return tuple(x.node for x in results)
