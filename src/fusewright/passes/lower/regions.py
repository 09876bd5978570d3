"""Lowers a module in normal form: places values, writes their stages, and groups those into kernels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fusewright.ir.graph.dtypes import TOKEN, U8, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import result_list
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.program.steps import Launch
from fusewright.ir.targets import CpuTarget, Target
from fusewright.passes.cost import fusion as cost
from fusewright.passes.fusion.epilogues import transform_chains
from fusewright.passes.fusion.grouping import Group, group
from fusewright.passes.fusion.ordering import readers_first
from fusewright.passes.fusion.placement import is_stage, place
from fusewright.passes.fusion.stages import Stage, Unit
from fusewright.passes.lower.barriers import between_barriers
from fusewright.passes.lower.dataflow import BranchNode, CallNode, Dataflow, KernelNode, LoopNode, Node, Region
from fusewright.passes.lower.elements import parts
from fusewright.passes.lower.elementwise import storage
from fusewright.passes.lower.multiply_adds import contractible
from fusewright.passes.lower.overwritten import overwritten
from fusewright.passes.lower.repeats import Kernels, Stages
from fusewright.passes.lower.underflow import careful_ops


def lower(module: Module, target: Target, contract: bool, without: Collection[str] = ()) -> Dataflow:
    lowering = _Lowering(target, contractible(module.entry) if contract else set(), without)
    parameters = [_new_buffer(parameter.shape, parameter.name) for parameter in module.entry.parameters]
    entry = lowering.region(module.entry, parameters, result_list(module.entry))
    return Dataflow(parameters, lowering.constants, entry)


def _new_buffer(shape: Shape, name: str) -> Buffer:
    if shape.dtype is TOKEN:
        return Buffer(U8, 0, name)
    return Buffer(storage(shape.dtype), shape.size * parts(shape.dtype), name)


class _Tables:
    """The constants that lowering makes itself, each once."""

    def __init__(self, constants: dict[Buffer, np.ndarray[Any, Any]]) -> None:
        self._constants = constants
        self._buffers: dict[tuple[DType, bytes], Buffer] = {}

    def buffer(self, dtype: DType, numbers: np.ndarray[Any, Any]) -> Buffer:
        value = np.ascontiguousarray(numbers, dtype.numpy)
        if (key := (dtype, value.tobytes())) not in self._buffers:
            self._buffers[key] = Buffer(dtype, value.size, "table")
            self._constants[self._buffers[key]] = value
        return self._buffers[key]


class _Lowering:
    def __init__(self, target: Target, contractible: set[Instruction], without: Collection[str]) -> None:
        self._target = target
        self._without = without
        self.constants: dict[Buffer, np.ndarray[Any, Any]] = {}
        self._stages = Stages(contractible, _Tables(self.constants).buffer, target)
        self._constant_buffers: dict[
            int, Buffer
        ] = {}  # regions share a constant's array, which `constants` keeps alive

    def region(
        self,
        computation: Computation,
        given: Sequence[Buffer],
        results: Sequence[Instruction],
        replaced: Sequence[Buffer] = (),
    ) -> Region:
        """`given` are the parameters, or the elements of the one parameter. The results will replace `replaced`."""
        stored = place(computation, "inline-producers" not in self._without, self._target)
        is_careful = isinstance(self._target, CpuTarget) and "avoid-subnormals" not in self._without
        careful = careful_ops(computation) if is_careful else {}
        transforms = {chain[-1]: chain for chain in transform_chains(computation, stored).values()}
        buffers: dict[Instruction, Buffer] = {}
        tuples: dict[Instruction, Sequence[Buffer]] = {}
        units: list[Unit] = []
        for instruction in computation.instructions:
            opcode, operands = instruction.opcode, instruction.operands
            made: Sequence[Buffer]
            if opcode == "parameter":
                made = given if instruction.shape.is_tuple else [given[instruction.attrs["number"]]]
            elif opcode == "get-tuple-element":
                made = [tuples[operands[0]][instruction.attrs["index"]]]
            elif opcode == "tuple" or (opcode == "reshape" and operands[0] in buffers):
                made = [buffers[operand] for operand in operands]
            elif opcode == "opt-barrier":
                made = tuples[operands[0]]
            elif opcode == "while":
                made = self._loop(instruction, tuples[operands[0]], units)
            elif opcode == "conditional":
                cases = zip(instruction.attrs["branch_computations"], operands[1:])
                regions = [self.region(case, tuples[operand], result_list(case)) for case, operand in cases]
                units.append(BranchNode(instruction, buffers[operands[0]], regions))
                made = units[-1].writes
            elif opcode == "constant" and instruction in stored:
                made = [self._constant(instruction)]
            elif instruction in stored:
                made = [_new_buffer(shape, instruction.name) for shape in instruction.shape.leaves()]
                if is_stage(instruction):
                    units.append(self._stages.lower(instruction, made, buffers, careful, transforms.get(instruction)))
                elif opcode != "after-all":
                    units.append(CallNode(instruction, [buffers[operand] for operand in operands], made))
            else:
                continue
            if instruction.shape.is_tuple:
                tuples[instruction] = made
            else:
                (buffers[instruction],) = made
        wanted = [buffers[result] for result in results]
        replaces = {new: old for new, old in zip(wanted, replaced) if old.byte_size >= cost.REPLACED_BYTES}
        for unit in units:
            unit.overwrites += [replaces[buffer] for buffer in unit.writes if buffer in replaces]
        fuse = "fuse" not in self._without
        runs = between_barriers(computation, units)
        groups = [found for run in runs for found in group(readers_first(run), self._target, fuse)]
        return Region(_nodes(groups, wanted), wanted, stored)

    def _constant(self, constant: Instruction) -> Buffer:
        value = constant.attrs["value"]
        if id(value) not in self._constant_buffers:
            buffer = self._constant_buffers[id(value)] = _new_buffer(constant.shape, constant.name)
            self.constants[buffer] = value
        return self._constant_buffers[id(value)]

    def _loop(self, loop: Instruction, start: Sequence[Buffer], units: list[Unit]) -> list[Buffer]:
        test, body = loop.attrs["condition"], loop.attrs["body"]
        results = result_list(body)
        changing = [
            n
            for n, result in enumerate(results)
            if result.operands != body.parameters or result.opcode != "get-tuple-element" or result.attrs["index"] != n
        ]
        carried = {n: Buffer(start[n].dtype, start[n].size, loop.name) for n in changing}
        state = [carried.get(n, buffer) for n, buffer in enumerate(start)]
        filled = overwritten(loop)
        node = LoopNode(
            loop,
            [None if n in filled else start[n] for n in changing],
            list(carried.values()),
            self.region(test, state, [test.root]),
            self.region(body, state, [results[n] for n in changing], list(carried.values())),
        )
        units.append(node)
        final = dict(zip(changing, node.writes))
        return [final.get(n, buffer) for n, buffer in enumerate(start)]


def _nodes(groups: Sequence[Group], results: Sequence[Buffer]) -> list[Node]:
    nodes: list[Node] = []
    needed, kernels = set(results), Kernels()
    for found in reversed(groups):
        first = found.units[0]
        node = first if isinstance(first, Node) else _kernel(found, needed, kernels)
        if node:
            node.refusals = found.refusals
            nodes.append(node)
            needed.update(node.reads)
    return nodes[::-1]


def _kernel(found: Group, needed: set[Buffer], kernels: Kernels) -> KernelNode | None:
    stages = [unit for unit in found.units if isinstance(unit, Stage)]
    ties = {new: old for stage in stages for new, old in stage.updates.items()}
    written = [buffer for stage in stages for buffer in stage.writes]
    if needed.isdisjoint(written):
        return None
    outputs = [buffer for buffer in written if buffer in needed or buffer in ties]
    kernel, args = kernels.merge(stages, outputs, found.tiling)
    computes = [stage.instruction for stage in stages]
    return KernelNode(Launch(computes[-1].name, kernel, args, outputs, computes), ties)
