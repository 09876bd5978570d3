"""A dataflow as steps in which no two values share a buffer. That is how it is verified, printed and run."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Malformed
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.program.steps import Branch, Copy, Loop, Program, Step
from fusewright.passes.lower.dataflow import BranchNode, CallNode, Dataflow, KernelNode, LoopNode, Node, Region


def plain_steps(flow: Dataflow) -> Program:
    results = _like(flow.entry.results)
    return Program(flow.parameters, results, flow.constants, _region(flow.entry, results))


def _like(buffers: Sequence[Buffer]) -> list[Buffer]:
    return [Buffer(buffer.dtype, buffer.size, buffer.name) for buffer in buffers]


def _copies(sources: Sequence[Buffer], targets: Sequence[Buffer]) -> list[Step]:
    return [Copy(source, target) for source, target in zip(sources, targets)]


def _region(region: Region, targets: Sequence[Buffer]) -> list[Step]:
    defined = [buffer for node in region.nodes for buffer in node.writes]
    if len(set(defined)) < len(defined):
        raise Malformed("two nodes define one buffer")
    return [*(step for node in region.nodes for step in _node(node)), *_copies(region.results, targets)]


def _node(node: Node) -> list[Step]:
    starts = list(node.ties.values())
    if isinstance(node, KernelNode):
        return [*_copies(starts, list(node.ties)), node.launch]
    if isinstance(node, CallNode):
        return [*_copies(starts, list(node.ties)), node.step(node.inputs, node.writes)]
    if isinstance(node, BranchNode):
        return [Branch(node.instruction, node.selector, [_region(case, node.writes) for case in node.cases])]
    assert isinstance(node, LoopNode)
    body = [*_region(node.body, node.writes), *_copies(node.writes, node.carried)]
    started = [carried for carried, new in zip(node.carried, node.writes) if new in node.ties]
    filled = [carried for carried in node.carried if carried not in started]
    loop = Loop(node.instruction, _region(node.test, ()), node.test.results[0], body, filled)
    return [*_copies(starts, started), loop, *_copies(node.carried, node.writes)]
