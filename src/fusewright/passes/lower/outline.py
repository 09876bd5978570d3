"""The result of fusion, as HLO in which each kernel is a `fusion` instruction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import live
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.fusion.inlining import can_inline
from fusewright.passes.lower.dataflow import BranchNode, Dataflow, KernelNode, LoopNode, Node, Region


class Outline:
    """The fused module, and what became of the normalized one's instructions. A kernel is known by its last stage."""

    def __init__(self, normalized: Module, flow: Dataflow) -> None:
        self.stored: dict[Instruction, str] = {}  # with the reason
        self.members: dict[Instruction, list[Instruction]] = {}  # all that a kernel computes, inline or not
        self.exposed: set[Instruction] = set()  # what is read outside the kernel that computes it
        self.made: dict[Instruction, Instruction] = {}  # for each kernel and each other step
        self.module = Module(normalized.name, _Outliner(normalized.entry, self).computation(flow.entry))


def _copy(old: Instruction, operands: Sequence[Instruction], **changed: Any) -> Instruction:
    attrs = {**old.attrs, **changed}
    return Instruction(
        old.name, old.opcode, old.shape, tuple(operands), attrs, old.place, old.metadata, old.annotations
    )


class _Outliner:
    def __init__(self, original: Computation, outline: Outline) -> None:
        self._original = original
        self._outline = outline
        self._position = {instruction: n for n, instruction in enumerate(original.instructions)}
        self._instructions: list[Instruction] = []
        self._new: dict[Instruction, Instruction] = {}

    def computation(self, region: Region) -> Computation:
        self._stored = region.stored
        self._outline.stored.update(region.stored)
        for parameter in self._original.parameters:
            self._outside(parameter)
        for node in region.nodes:
            if isinstance(node, KernelNode):
                self._fuse(node.launch.name, node.launch.computes)
            else:
                self._step(node)
        root = self._outside(self._original.root)
        return Computation(self._original.name, live(self._instructions, [root]), root)

    def _add(self, instruction: Instruction) -> Instruction:
        self._instructions.append(instruction)
        return instruction

    def _outside(self, old: Instruction) -> Instruction:
        """What no kernel computes is at most a tuple of reshaped elements of a tuple, so this stays shallow."""
        self._outline.exposed.add(old)
        if old not in self._new:
            self._new[old] = self._add(_copy(old, [self._outside(operand) for operand in old.operands]))
        return self._new[old]

    def _step(self, node: Node) -> None:
        old, changed = node.instruction, {}
        if isinstance(node, LoopNode):
            regions = {"condition": node.test, "body": node.body}
            changed = {key: self._inner(old.attrs[key], region) for key, region in regions.items()}
        new = _copy(old, [self._outside(operand) for operand in old.operands], **changed)
        if isinstance(node, BranchNode):
            cases = zip(old.attrs["branch_computations"], node.cases)
            new = _copy(old, new.operands, branch_computations=tuple(self._inner(*case) for case in cases))
        self._new[old] = self._outline.made[old] = self._add(new)

    def _inner(self, original: Computation, region: Region) -> Computation:
        return _Outliner(original, self._outline).computation(region)

    def _fuse(self, name: str, stages: Sequence[Instruction]) -> None:
        inside = dict.fromkeys(stages)
        inputs: dict[Instruction, None] = {}
        pending = list(stages)
        while pending:
            for operand in pending.pop().operands:
                if operand in inside or operand in inputs:
                    continue
                is_own_element = operand.opcode == "get-tuple-element" and operand.operands[0] in stages
                if is_own_element or (can_inline(operand) and operand not in self._stored):
                    inside[operand] = None
                    pending.append(operand)
                else:
                    inputs[operand] = None
        copies = {old: Instruction(old.name, "parameter", old.shape, (), {"number": n}) for n, old in enumerate(inputs)}
        members = self._outline.members[stages[-1]] = sorted(inside, key=self._position.__getitem__)
        for old in members:
            copies[old] = _copy(old, [copies[operand] for operand in old.operands])
        body, results = list(copies.values()), tuple(copies[stage] for stage in stages)
        root = results[0]
        if len(results) > 1:
            root = Instruction("results", "tuple", Shape.tuple_of(result.shape for result in results), results, {})
            body.append(root)
        attrs = {"kind": "kLoop", "calls": Computation(f"fused_{name}", body, root)}
        fusion = self._add(Instruction(name, "fusion", root.shape, tuple(map(self._outside, inputs)), attrs))
        self._outline.made[stages[-1]] = fusion
        for index, stage in enumerate(stages):
            element = Instruction(stage.name, "get-tuple-element", stage.shape, (fusion,), {"index": index})
            self._new[stage] = self._add(element) if len(stages) > 1 else fusion
