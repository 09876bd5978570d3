"""Joins neighbouring small all-reduces, so that they pay for one round of messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import structure


def join_all_reduces(module: Module) -> Computation:
    """The new entry of a module in normal form."""
    new: dict[Computation, Computation] = {}
    for old in module.computations():
        if "all-reduce" in old.opcodes or not new.keys().isdisjoint(old.callees):
            new[old] = _Batcher(new).computation(old)
    return new.get(module.entry, module.entry)


class _Batcher:
    """All-reduces wait in a batch, and what needs them waits behind it. Any other effect sends the batch first."""

    def __init__(self, callees: dict[Computation, Computation]) -> None:
        self._callees = callees
        self._made: list[Instruction] = []
        self._new: dict[Instruction, Instruction] = {}
        self._batch: list[Instruction] = []
        self._batch_bytes = 0
        self._behind: list[Instruction] = []

    def computation(self, old: Computation) -> Computation:
        for op in old.instructions:
            is_ready = all(x in self._new for x in op.operands)
            if op.opcode == "all-reduce" and op.shape.byte_size <= cost.JOINED_BYTES:
                if not (is_ready and self._fits(op)):
                    self._send()
                self._batch.append(op)
                self._batch_bytes += op.shape.byte_size
            elif has_effects(op):
                self._send()
                self._copy(op)
            elif is_ready:
                self._copy(op)
            else:
                self._behind.append(op)
        self._send()
        return Computation(old.name, self._made, self._new[old.root])

    def _fits(self, op: Instruction) -> bool:
        same_groups = all(first.attrs["replica_groups"] == op.attrs["replica_groups"] for first in self._batch[:1])
        return same_groups and self._batch_bytes + op.shape.byte_size <= cost.BATCH_BYTES

    def _send(self) -> None:
        by_reducer: dict[Any, list[Instruction]] = {}
        for op in self._batch:
            by_reducer.setdefault(structure(op.attrs["to_apply"]), []).append(op)
        for first, *rest in by_reducer.values():
            if not rest:
                self._copy(first)
                continue
            operands = [self._new[op.operands[0]] for op in (first, *rest)]
            joined = self._add(
                first, first.opcode, Shape.tuple_of(x.shape for x in operands), operands, {**first.attrs}
            )
            for index, op in enumerate((first, *rest)):
                self._new[op] = self._add(op, "get-tuple-element", op.shape, [joined], {"index": index})
        for op in self._behind:
            self._copy(op)
        self._batch, self._batch_bytes, self._behind = [], 0, []

    def _copy(self, op: Instruction) -> None:
        attrs = dict(op.attrs)
        if op.opcode == "while":
            attrs = {key: self._callees.get(callee, callee) for key, callee in attrs.items()}
        elif op.opcode == "conditional":
            attrs = {"branch_computations": tuple(self._callees.get(case, case) for case in op.called())}
        self._new[op] = self._add(op, op.opcode, op.shape, [self._new[x] for x in op.operands], attrs)

    def _add(
        self, origin: Instruction, opcode: str, shape: Shape, operands: Sequence[Instruction], attrs: dict[str, Any]
    ) -> Instruction:
        self._made.append(
            Instruction(origin.name, opcode, shape, tuple(operands), attrs, origin.place, origin.metadata)
        )
        return self._made[-1]
