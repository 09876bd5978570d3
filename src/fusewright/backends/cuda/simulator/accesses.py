"""Loads, stores and atomics, each checked for bounds, alignment and state space."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusewright.backends.cuda.simulator.floats import flush
from fusewright.backends.cuda.simulator.memory import OFFSET_BITS, OFFSET_MASK, Region, SimulationError
from fusewright.backends.cuda.simulator.operations import Value
from fusewright.backends.cuda.simulator.races import Access, Use
from fusewright.backends.cuda.simulator.syntax import TYPES, Instruction
from fusewright.backends.cuda.simulator.threads import Threads

_ORDER = r"(?:\.(?P<order>volatile|relaxed|acquire|release|acq_rel))?(?:\.(?:cta|cluster|gpu|sys))?"
_SPACE = r"(?:\.(?P<space>global|shared|local|const|param))?"
_TRANSFER = re.compile(
    rf"(?P<opcode>ldu?|st){_ORDER}{_SPACE}(?:\.nc)?(?:\.v(?P<count>[24]))?\.(?P<type>[bsu](?:8|16|32|64)|f32|f64)"
)
_ATOMIC = re.compile(rf"(?P<opcode>atom|red){_ORDER}{_SPACE}\.(?P<name>\w+)\.(?P<type>\w+)")
_ATOMIC_TYPES = {
    "add": ("u32", "s32", "u64", "f32", "f64"),
    "cas": ("b16", "b32", "b64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64")),
    **dict.fromkeys(("and", "or", "xor", "exch"), ("b32", "b64")),
}
_UPDATES: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}

Effect = Callable[[Region, Value, Sequence[Value]], Sequence[Value]]


class MemoryOperation(NamedTuple):
    instruction: Instruction
    effect: Effect  # given the region, each thread's cell and the operands, it returns the results
    use: Use
    space: str | None  # None for a generic address
    dtype: np.dtype[Any]
    width: int
    operands: int
    results: int

    def perform(self, threads: Threads, address: Value, operands: Sequence[Value]) -> Sequence[Value]:
        batch, width, displacement = threads.batch, self.width, self.instruction.offset
        number = int(address[0] if address.ndim else address) + displacement >> OFFSET_BITS
        region = batch.region(number)
        if region is None:
            raise self._fault(threads, 0, "out-of-bounds", "an address that is in no live allocation")
        if address.ndim:
            offset = address.view(np.int64) - ((number << OFFSET_BITS) - displacement)
            bits = int(np.bitwise_or.reduce(offset))  # one pass bounds the offsets and finds their alignment
            if bits >> OFFSET_BITS:
                return self._perform_by_region(threads, address, operands)
            if bits & width - 1 or (bits + width > region.size and offset.max() + width > region.size):
                raise self._bad_offset(threads, region, offset)
        else:
            offset = np.int64(bits := int(address) + displacement & OFFSET_MASK)
            if bits & width - 1 or bits + width > region.size:
                raise self._bad_offset(threads, region, offset)
        if self.space is not None and self.space != region.space:
            raise self._fault(threads, 0, self.space, f"{region.name}, which is in {region.space} memory")
        if len(region.rows) > 1:
            offset = offset + (threads.block if region.space == "shared" else threads.numbers) * region.stride
        cell = offset >> width.bit_length() - 1
        if region.space == "shared":
            batch.detectors[region].record(Access(self.use, cell, width, threads.in_block, self.instruction.place))
        if operands and not cell.ndim and threads.numbers.ndim:
            cell = np.full(threads.numbers.shape, cell)
        return self.effect(region, cell, operands)

    def _perform_by_region(self, threads: Threads, address: Value, operands: Sequence[Value]) -> Sequence[Value]:
        numbers = address.view(np.int64) + self.instruction.offset >> OFFSET_BITS
        results = [np.empty(address.shape, self.dtype) for _ in range(self.results)]
        for number in np.unique(numbers):
            which = numbers == number
            parts = self.perform(threads.subset(which), address[which], [x[which] if x.ndim else x for x in operands])
            for result, part in zip(results, parts):
                result[which] = part
        return results

    def _bad_offset(self, threads: Threads, region: Region, offset: Value) -> SimulationError:
        offset = np.atleast_1d(offset)
        outside = offset + self.width > region.size
        at = int((outside if outside.any() else offset % self.width != 0).argmax())
        where = f"offset {offset[at]} of {region.name}, which has {region.size} bytes"
        return self._fault(threads, at, "out-of-bounds" if outside.any() else "misaligned", where)

    def _fault(self, threads: Threads, at: int, kind: str, where: str) -> SimulationError:
        what = f"{kind} {self.use.name.lower()} of {self.width} bytes"
        return self.instruction.error(f"{what} by {threads.describe(at)}, at {where}")


def memory_operation(instruction: Instruction, wants_result: bool) -> MemoryOperation | None:
    if found := _TRANSFER.fullmatch(instruction.mnemonic):
        dtype, count = TYPES[found["type"]], int(found["count"] or 1)

        def load(region: Region, cell: Value, _: Sequence[Value]) -> Sequence[Value]:
            return [column[cell] for column in region.columns(dtype, count)]

        def store(region: Region, cell: Value, values: Sequence[Value]) -> Sequence[Value]:
            for column, value in zip(region.columns(dtype, count), values):
                column[cell] = value
            return ()

        width = dtype.itemsize * count
        if found["opcode"] == "st":
            return MemoryOperation(instruction, store, Use.WRITE, found["space"], dtype, width, count, 0)
        use = Use.PROBE if found["order"] else Use.READ
        return MemoryOperation(instruction, load, use, found["space"], dtype, width, 0, count)
    found = _ATOMIC.fullmatch(instruction.mnemonic)
    if not found or found["type"] not in _ATOMIC_TYPES.get(found["name"], ()):
        return None
    name, dtype, results = found["name"], TYPES[found["type"]], int(found["opcode"] == "atom")
    # LLVM starts its loop around a narrow compare-and-swap with a plain load, which is no race.
    use, operands = (Use.PROBE, 2) if name == "cas" else (Use.UPDATE, 1)
    effect = _atomic(name, dtype, wants_result)
    return MemoryOperation(instruction, effect, use, found["space"], dtype, dtype.itemsize, operands, results)


def _atomic(name: str, dtype: np.dtype[Any], wants_result: bool) -> Effect:
    def effect(region: Region, cell: Value, operands: Sequence[Value]) -> Sequence[Value]:
        (memory,) = region.columns(dtype, 1)
        cells, *values = np.broadcast_arrays(np.atleast_1d(cell), *operands)
        # In global memory, a GPU's atomic f32 add flushes subnormals whatever the kernel's mode.
        flushes = dtype == np.float32 and region.space == "global"
        if flushes:
            memory[cells], values = flush(memory[cells]), [flush(values[0])]
        if name == "cas":
            old = _compare_and_swap(memory, cells, *values)
        elif wants_result or name == "exch":
            old = _update_in_turn(memory, cells, values[0], _UPDATES.get(name))
        else:
            old = memory[cells]
            _UPDATES[name].at(memory, cells, values[0])
        if flushes:
            memory[cells] = flush(memory[cells])
        return [old if cell.ndim else old[0]]

    return effect


def _compare_and_swap(memory: NDArray[Any], cells: NDArray[Any], expected: NDArray[Any], new: NDArray[Any]) -> Value:
    """Threads that would change nothing go first. Of the rest at each cell the first wins, and the others see that."""
    old = memory[cells]
    contenders = np.flatnonzero((old == expected) & (new != expected))
    winners = contenders[np.unique(cells[contenders], return_index=True)[1]]
    memory[cells[winners]] = new[winners]
    old[contenders] = memory[cells[contenders]]
    old[winners] = expected[winners]
    return old


def _update_in_turn(memory: NDArray[Any], cells: NDArray[Any], values: NDArray[Any], update: np.ufunc | None) -> Value:
    """Each round serves one thread at every cell. With no `update`, the value replaces what is there."""
    order = cells.argsort(kind="stable")
    turn = np.arange(cells.size) - cells[order].searchsorted(cells[order])
    old = np.empty(cells.shape, memory.dtype)
    for served in np.split(order[turn.argsort(kind="stable")], np.bincount(turn).cumsum()[:-1]):
        old[served] = before = memory[cells[served]]
        memory[cells[served]] = values[served] if update is None else update(before, values[served])
    return old
