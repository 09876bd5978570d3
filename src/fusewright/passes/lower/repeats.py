"""Lowers each stage, and merges each kernel, only once however often a program repeats it over other buffers."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence

from fusewright.ir.graph.dtypes import F32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import GpuTarget, Target
from fusewright.passes.fusion.legality import Tiling
from fusewright.passes.fusion.merging import merge
from fusewright.passes.fusion.stages import Repeat, Stage, pattern
from fusewright.passes.lower.elements import Elements, gives_literals
from fusewright.passes.lower.fourier import blocks
from fusewright.passes.lower.fourier import passes as fourier_passes
from fusewright.passes.lower.nests import lower_stage
from fusewright.passes.lower.underflow import Careful
from fusewright.passes.rewrites.graph import identity


class Stages:
    def __init__(
        self, contractible: Collection[Instruction], constants: fourier_passes.Constants, target: Target
    ) -> None:
        self._contractible, self._constants, self._target = contractible, constants, target
        self._lowered: dict[Hashable, tuple[Stage, list[Buffer]]] = {}

    def lower(
        self,
        op: Instruction,
        outputs: Sequence[Buffer],
        buffers: Mapping[Instruction, Buffer],
        careful: Mapping[Instruction, Careful],
        transform: Sequence[Instruction] | None,
    ) -> Stage:
        """`transform` is the chain from an `fft` to `op`, if there is one."""
        key, inputs = self._describe(op, buffers, careful)
        own = [*inputs, *outputs]
        if known := self._lowered.get(key):
            return Repeat(known[0], op, dict(zip(known[1], own)))
        if transform:
            elements = Elements(Builder(), buffers, self._contractible, careful)
            stage = blocks.lower_transform(transform, outputs[0], elements, self._constants, self._target)
        else:
            has_tf32 = isinstance(self._target, GpuTarget) and F32 in self._target.matrix_types
            stage = lower_stage(op, outputs, buffers, self._contractible, careful, has_tf32)
        self._lowered[key] = stage, own
        return stage

    def _describe(
        self, op: Instruction, buffers: Mapping[Instruction, Buffer], careful: Mapping[Instruction, Careful]
    ) -> tuple[Hashable, list[Buffer]]:
        """All that the stage computes, down to the buffers that it reads, and those in order."""
        inputs: dict[Buffer, int] = {}
        numbers, waiting = {op: 0}, [op]
        parts: list[Hashable] = []
        for each in waiting:
            if buffer := buffers.get(each):
                contents = gives_literals(each, buffers) and identity(each, ())
                parts.append((inputs.setdefault(buffer, len(inputs)), each.shape, contents))
                continue
            for operand in each.operands:
                if operand not in numbers:
                    numbers[operand] = len(numbers)
                    waiting.append(operand)
            operands = tuple(map(numbers.__getitem__, each.operands))
            parts.append((identity(each, operands), each in self._contractible, careful.get(each)))
        return tuple(parts), list(inputs)


class Kernels:
    """Those of one region."""

    def __init__(self) -> None:
        self._merged: dict[Hashable, tuple[Kernel, list[int]]] = {}

    def merge(
        self, stages: Sequence[Stage], outputs: Sequence[Buffer], tiling: Tiling | None
    ) -> tuple[Kernel, list[Buffer]]:
        """The kernel, and its arguments."""
        alike, numbers = pattern(stages)
        key = alike, tuple([numbers[output] for output in outputs]), tiling
        if key not in self._merged:
            kernel = _merge(stages, outputs, tiling)
            self._merged[key] = kernel, [numbers[param] for param in kernel.params]
        kernel, positions = self._merged[key]
        return kernel, list(map(list(numbers).__getitem__, positions))


def _merge(stages: Sequence[Stage], outputs: Sequence[Buffer], tiling: Tiling | None) -> Kernel:
    written = {buffer for stage in stages for buffer in stage.writes}
    statements = [statement for stage in stages for statement in stage.statements()]
    body = prune(merge(statements, written.difference(outputs), tiling), outputs)
    outside = {buffer for stage in stages for buffer in stage.reads} - written
    return Kernel((*(buffer for buffer in effects(body).loads if buffer in outside), *outputs), body)
