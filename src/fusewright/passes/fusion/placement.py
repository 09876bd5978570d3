"""Decides which values are stored. Any other is computed where it is read, at the reader's index."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from fusewright.ir import lapack
from fusewright.ir.definitions.sparse import is_csr_product
from fusewright.ir.graph.combiners import scan_axis
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import (
    CHEAP,
    GIVEN,
    POINTWISE,
    STEPS,
    UPDATES,
    VIEWS,
)
from fusewright.ir.graph.queries import count_uses, depth_of
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import CpuTarget, Target
from fusewright.passes.cost import contractions as product_cost
from fusewright.passes.cost import fusion as cost
from fusewright.passes.cost import routines as routine_cost
from fusewright.passes.fusion.epilogues import transform_chains
from fusewright.passes.fusion.inlining import can_inline, under_reshapes
from fusewright.passes.fusion.overwrites import reads_elsewhere, stale_reads
from fusewright.passes.fusion.pads import pads_of_pixels

_Sources = dict[Instruction, frozenset[Instruction]]  # for each value, those from which it would be computed again
_MAKE_A_BORDER = ("pad", "concatenate", "slice", "reverse")


def is_step(instruction: Instruction) -> bool:
    """Is it one that no kernel computes?"""
    if instruction.opcode == "custom-call" and (routine := lapack.routine_of(instruction)):
        return not routine_cost.writes_out(instruction, routine)
    return instruction.opcode in STEPS and not is_csr_product(instruction)


def is_stage(instruction: Instruction) -> bool:
    """If stored, is it computed by loops? The rest come with a buffer, or are steps of the program."""
    return not is_step(instruction) and instruction.opcode not in ("constant", *GIVEN)


def place(computation: Computation, inline: bool, target: Target) -> dict[Instruction, str]:
    """The instructions that have a buffer, each with the reason."""
    return _Placement(computation, inline, target).stored


@dataclass(eq=False, repr=False, slots=True)
class _Reader:
    """One way in which a stage reads a value. Equal paths of reindexing ops give the same reader."""

    stage: list[int]  # how many instructions the stage has taken in
    tangles: int = 0
    in_contraction: bool = False
    head: _Reader | None = None


class _Placement:
    """Goes from results to operands, so that all the readers of a value are known when it is decided."""

    def __init__(self, computation: Computation, inline: bool, target: Target) -> None:
        self._inline, self._target, is_for_cpu = inline, target, isinstance(target, CpuTarget)
        self.stored: dict[Instruction, str] = {}
        self._readers: dict[Instruction, dict[_Reader, float]] = {}  # with the number of elements that each computes
        self._paths: dict[tuple[_Reader, Any], _Reader] = {}
        self._uses = count_uses(computation)
        self._cheap = _worth_recomputing(computation, self._uses)
        if computation.root.opcode != "tuple":
            self._require(computation.root, "it is a result")
        for read, update in stale_reads(computation):
            self._require(read, f"it reads what {update.name} overwrites")
        for joined in _slid_across(computation):
            self._require(joined, "a slice starts anywhere among its parts")
        self._picked_from = _picked_from(computation, self._uses) if inline and is_for_cpu else {}
        for joined, pick in self._picked_from.items():
            self._require(pick, f"it is picked from among the parts of {joined.name}")
            for part in (x for x in joined.operands if x not in self._picked_from):
                self._require(part, f"{pick.name} picks rows from it")
        self._unstored_pads = pads_of_pixels(computation, self._uses) if inline and is_for_cpu else {}
        for pad in self._unstored_pads:
            self._require(pad.operands[0], f"windows read it through {pad.name}")
        for turned in _turned_factors(computation) if is_for_cpu else ():
            self._require(turned, "its terms are read side by side")
        for fft, chain in transform_chains(computation).items():
            self._require(chain[-1] if inline else fft, f"it ends the transform {fft.name}")
        for instruction in reversed(computation.instructions):
            readers = self._readers.pop(instruction, {})
            if is_step(instruction):
                what = "it is a result" if instruction is computation.root else f"{instruction.name} needs it in memory"
                for operand in instruction.operands:
                    self._require(operand, what)
                self.stored[instruction] = "it is a step of the program"
            elif reason := self.stored.get(instruction) or self._obstacle(instruction, readers):
                self.stored[instruction] = reason
                self._begin_stage(instruction)
            else:
                for reader, count in readers.items():
                    reader.stage[0] += 1
                    self._pass_on(instruction, reader, count)

    def _require(self, instruction: Instruction, reason: str) -> None:
        self.stored.setdefault(under_reshapes(instruction), reason)

    def _obstacle(self, value: Instruction, readers: dict[_Reader, float]) -> str | None:
        opcode, size = value.opcode, value.shape.size
        if opcode == "fft":  # the first value of its epilogue that is stored takes its loops
            return None
        if opcode == "pad" and value in self._unstored_pads:
            return None
        if opcode == "concatenate" and value in self._picked_from:
            return None
        if not can_inline(value) or (opcode == "concatenate" and len(value.operands) > cost.INLINE_CONCATENATE):
            return f"a {opcode} has loops of its own"
        if opcode in VIEWS:
            if opcode in ("reshape", "broadcast", "iota", "constant"):
                return None
            if opcode == "transpose" and _is_thin_factor(value, readers, self._target):
                return "its terms are read side by side"
            if _is_reread_column(value, readers):
                return "it is read many times, and its elements lie apart"
            if len(readers) > cost.VIEWED_TIMES or any(reader.tangles >= cost.TANGLING_RESHAPES for reader in readers):
                return "its index would grow too long"
            return None
        if not self._inline:
            return "inline-producers is left out"
        if any(reader.stage[0] > cost.STAGE_INSTRUCTIONS for reader in readers):
            return "its reader is full"
        repeated = [reader for reader, count in readers.items() if count > size]
        if len(readers) <= 1 and not repeated:
            return None
        if value.shape.dtype.is_integer and self._cheap.get(value) == frozenset():  # as an index, it costs nothing
            return None
        reads = list(readers.values())
        if opcode in ("real", "imag") and _is_at_hand(value.operands[0]) and cost.reads_part_in_place(size, reads):
            return None
        if value in self._cheap and cost.repeats_cheaply(size, reads) and not self._stores_more_for(value):
            is_costly = any(reader.in_contraction for reader in repeated) and not cost.streams_past(size, reads)
            return "a contraction rereads it" if is_costly else None
        if repeated:
            return "each element is read many times"
        return None if self._is_short_stencil(value, readers) else "it has several readers"

    def _stores_more_for(self, cheap: Instruction) -> bool:
        """Would computing it again take buffers that nothing else needs, and that together are larger than its own?"""
        sources = {x for x in self._cheap[cheap] if x.opcode in POINTWISE}
        if sum(x.shape.byte_size for x in sources) <= cheap.shape.byte_size:
            return False
        return sum(x.shape.byte_size for x in sources.intersection(self._only_for(cheap))) > cheap.shape.byte_size

    def _is_short_stencil(self, value: Instruction, readers: Collection[_Reader]) -> bool:
        """One stage reads it at a few offsets. Its sources then come from memory once, however often it is computed."""
        first = next(iter(readers))
        if value.shape.size < cost.LARGE_FIELD or any(x.in_contraction or x.stage is not first.stage for x in readers):
            return False
        own = self._only_for(value)
        if all(x.opcode in _MAKE_A_BORDER for x in own):
            return cost.reads_through_border(len(readers), first.stage[0], value.shape.dims[-1])
        return all(x.opcode in CHEAP or x.opcode in VIEWS for x in own) and cost.repeats_stencil(
            len(readers), sum(x.opcode in CHEAP or x.opcode == "slice" for x in own)
        )

    def _only_for(self, value: Instruction) -> list[Instruction]:
        """It, and what would be computed inline for it alone."""
        own, met = [value], Counter[Instruction]()
        for user in itertools.islice(own, cost.STAGE_INSTRUCTIONS):
            for operand in user.operands:
                met[operand] += 1
                if met[operand] == self._uses[operand] and can_inline(operand) and operand not in self.stored:
                    own += [operand] if operand.shape.dims else []
        return own

    def _begin_stage(self, stage: Instruction) -> None:
        if not is_stage(stage):
            return
        opcode, operands = stage.opcode, stage.operands
        reader = _Reader([0], in_contraction=opcode in ("dot", "convolution", "reduce-window"))
        if can_inline(stage):
            self._pass_on(stage, reader, stage.shape.size)
            return
        if is_csr_product(stage):
            for operand in operands:
                self._require(operand, f"{stage.name} reads it an entry at a time")
            return
        if opcode in UPDATES:
            targets = operands[: len(operands) // 2 if opcode == "scatter" else 1]
            operands = operands[len(targets) :]
            for target in targets:
                self._require(target, f"{stage.name} updates it")
            for operand in operands:
                if reads_elsewhere(operand, stage, {under_reshapes(target) for target in targets}, self.stored):
                    self._require(operand, f"it reads what {stage.name} overwrites")
        for n, operand in enumerate(operands):
            same_index = opcode in ("reduce", "reduce-window", "sort")
            self._read(operand, reader if same_index else self._through(reader, n), _elements_read(stage, operand))

    def _pass_on(self, value: Instruction, reader: _Reader, count: float) -> None:
        opcode = value.opcode
        if opcode in POINTWISE:
            for operand in value.operands:
                self._read(operand, reader, count)
            return
        for n, operand in enumerate(value.operands):
            step = (opcode, value.shape.dims, operand.shape.dims, n, *value.attrs.values(), *value.operands[1:5])
            tangles = opcode == "reshape" and _long(operand) != _long(value)
            read = operand.shape.size if opcode in ("pad", "concatenate") else value.shape.size
            if opcode == "gather" and n == 1:
                read = _indices_read(operand, value.shape, value.attrs["offset_dims"])
            self._read(operand, self._through(reader, step, tangles), count * min(1.0, read / (value.shape.size or 1)))

    def _through(self, reader: _Reader, step: Any, tangles: bool = False) -> _Reader:
        further = _Reader(reader.stage, reader.tangles + tangles, reader.in_contraction, reader.head or reader)
        return self._paths.setdefault((reader, step), further)

    def _read(self, value: Instruction, reader: _Reader, count: float) -> None:
        if value.shape.size == 1:  # one element has one index, and is computed outside the stage's loops
            reader, count = reader.head or reader, 1
        readers = self._readers.setdefault(value, {})
        readers[reader] = max(count, readers.get(reader, 0))


def _slid_across(computation: Computation) -> list[Instruction]:
    """As a roll by a variable amount is. No loop can be cut where one part ends, so each would be read under a mask."""
    slices = (op for op in computation.instructions if op.opcode in ("dynamic-slice", "gather"))
    return [
        x
        for op in slices
        if (x := op.operands[0]).opcode == "concatenate"
        and tuple(x.attrs["dimensions"]) == (x.shape.rank - 1,)
        and cost.joins_before_slicing(op.attrs.get("slice_sizes", op.shape.dims)[-1], op.shape.size, x.shape)
    ]


def _picked_from(computation: Computation, uses: Mapping[Instruction, int]) -> dict[Instruction, Instruction]:
    """Wide concatenations of which one op takes whole rows, with that op. It reads them from the parts."""
    found: dict[Instruction, Instruction] = {}
    for pick in computation.instructions:
        if pick.opcode not in ("dynamic-slice", "gather") or (x := pick.operands[0]).opcode != "concatenate":
            continue
        axes = x.attrs["dimensions"]
        joins = [x, *(part for part in x.operands if part.opcode == "concatenate" and part.attrs["dimensions"] == axes)]
        parts = sum(len(join.operands) for join in joins)
        row = math.prod(pick.attrs.get("slice_sizes", pick.shape.dims)[axes[0] + 1 :])
        if all(uses[join] == 1 for join in joins) and cost.picks_from_parts(parts, row, pick.shape.size, x.shape):
            found.update(dict.fromkeys(joins, pick))
    return found


def _turned_factors(computation: Computation) -> list[Instruction]:
    """Left factors of large products, whose terms lie side by side only once they are transposed."""
    return [
        x
        for dot in computation.instructions
        if dot.opcode == "dot" and (x := dot.operands[0]).opcode == "transpose"
        if x.shape.rank - 1 not in (x.attrs["dimensions"][axis] for axis in dot.attrs["lhs_contracting_dims"])
        and product_cost.transposes_first(dot)
    ]


def _is_thin_factor(value: Instruction, readers: dict[_Reader, float], target: Target) -> bool:
    rows = max((count for reader, count in readers.items() if reader.in_contraction), default=0) // value.shape.size
    dims = value.shape.dims
    was_last = len(dims) > 1 and value.attrs["dimensions"][0] == len(dims) - 1
    return was_last and product_cost.sums_along_lanes(target, value.shape.dtype.itemsize, int(rows), dims[-1], dims[0])


def _is_reread_column(value: Instruction, readers: dict[_Reader, float]) -> bool:
    if value.opcode not in ("slice", "dynamic-slice") or value.shape.dims[-1:] != (1,):
        return False
    reads = max(readers.values(), default=0)
    return value.operands[0].shape.dims[-1] > 1 and cost.gathers_column(value.shape.size, reads)


def _is_at_hand(value: Instruction) -> bool:
    """Is an element of it just a load?"""
    while value.opcode in VIEWS and value.operands:
        value = value.operands[0]
    return not can_inline(value)


def _long(value: Instruction) -> list[int]:
    return [size for size in value.shape.dims if size != 1]


def _elements_read(stage: Instruction, operand: Instruction) -> int:
    points = next(stage.shape.leaves()).size
    if stage.opcode in ("dot", "convolution"):
        return points * depth_of(stage)
    if stage.opcode == "reduce-window" and not scan_axis(stage):
        return points * math.prod(int(dim.size) for dim in stage.attrs["window"])
    if stage.opcode == "scatter" and operand is stage.operands[len(stage.operands) // 2]:
        return _indices_read(operand, stage.operands[-1].shape, stage.attrs["update_window_dims"])
    return operand.shape.size


def _indices_read(indices: Instruction, windows: Shape, window_axes: Collection[int]) -> int:
    """They are gone through for each point of the window's axes that come before their own, as in `x[:, indices]`."""
    last = max((axis for axis, size in enumerate(windows.dims) if axis not in window_axes and size > 1), default=0)
    passes = math.prod(windows.dims[axis] for axis in window_axes if axis < last)
    return indices.shape.size * (passes if cost.keeps_indices(indices.shape.byte_size, passes) else 1)


def _recomputable(
    computation: Computation, uses: Mapping[Instruction, int], opcodes: Collection[str], limit: cost.Recipe
) -> _Sources:
    """Values that are made by these ops alone, within the limit."""
    recipes: dict[Instruction, tuple[int, frozenset[Instruction]]] = {}
    for value in computation.instructions:
        is_moved = (value.opcode in VIEWS and can_inline(value)) or _takes_rows(value, uses)
        if value.opcode not in opcodes and not is_moved:
            continue
        ops = int(value.opcode in opcodes)
        sources: frozenset[Instruction] = frozenset()
        for operand in value.operands:
            more, behind = recipes.get(operand) or (0, frozenset((operand,)))
            ops += more
            sources |= behind
        size = value.shape.size
        if ops <= limit.ops and (size == 1 or _bytes_read(sources, size) <= limit.share * value.shape.byte_size):
            recipes[value] = ops, sources
    return {value: sources for value, (_, sources) in recipes.items()}


def _takes_rows(value: Instruction, uses: Mapping[Instruction, int]) -> bool:
    """Is it a gather of rows so long that finding each is nothing beside reading it?

    A table that has other users may be overwritten by one, and would have to be copied to be read later.
    """
    if value.opcode != "gather" or value.shape.rank - 1 not in value.attrs["offset_dims"]:
        return False
    table, row_bytes = value.operands[0], value.attrs["slice_sizes"][-1] * value.shape.dtype.itemsize
    return uses[table] == 1 and not can_inline(table) and cost.is_long_row(row_bytes)


def _bytes_read(sources: Collection[Instruction], points: int) -> int:
    return sum([min(source.shape.size, points) * source.shape.dtype.itemsize for source in sources])


def _worth_recomputing(computation: Computation, uses: Mapping[Instruction, int]) -> _Sources:
    """What is cheap and reads no more than it would store, and huge arrays of pairs, which come from small ones."""
    found = _recomputable(computation, uses, CHEAP, cost.CHEAP)
    if any(value.shape.size >= cost.HUGE_ELEMENTS for value in computation.instructions):
        pairwise = _recomputable(computation, uses, POINTWISE | {"gather"}, cost.PAIRWISE)
        found.update((value, sources) for value, sources in pairwise.items() if value.shape.size >= cost.HUGE_ELEMENTS)
    return found
