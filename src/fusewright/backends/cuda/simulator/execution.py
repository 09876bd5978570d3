"""Runs a function's blocks. Threads at the block of the lowest rank go first, and all of them together."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusewright.backends.cuda.simulator.flow import Block, Gate, slots_in
from fusewright.backends.cuda.simulator.memory import SimulationError
from fusewright.backends.cuda.simulator.operations import Value
from fusewright.backends.cuda.simulator.syntax import Function, Variable
from fusewright.backends.cuda.simulator.threads import THREADS, Registers, Threads


class Code(NamedTuple):
    """A decoded function."""

    function: Function
    blocks: list[Block]
    registers: Registers  # at entry
    specials: dict[int, str]  # by slot
    variables: list[Variable]  # that it, or anything it calls, names


class Frame:
    """One call, by many threads.

    While all of them are at one block, steps work on the whole registers, with no mask. Otherwise steps work on a
    compact copy for the active threads: a register is fetched into it when a block needs it, and put back, if it was
    written and is still live, when another set of threads takes over.
    """

    def __init__(self, code: Code, threads: Threads) -> None:
        self._code = code
        self._threads = threads
        self._size: int = threads.numbers.size
        self._whole = code.registers.copy()
        self._whole[THREADS] = threads
        for slot, name in code.specials.items():
            self._whole[slot] = threads.special(name)
        self._compact = code.registers.copy()
        # Positions among the frame's threads, by the rank of their next block.
        self._ready: dict[int, NDArray[Any]] = {}
        self._held: dict[int, NDArray[Any]] = {}  # at a gate

    def run(self) -> None:
        self._run_together(self._code.blocks[0], None, self._threads)
        while self._ready or self._held:
            is_forced = not self._ready
            if is_forced:  # A warp's instruction can judge for itself whom it needs, so it goes before a barrier.
                rank = min(self._held, key=lambda rank: (self._code.blocks[rank].gate is Gate.BLOCK, rank))
                active = self._held.pop(rank)
            else:
                active = self._ready.pop(rank := min(self._ready))
            block = self._code.blocks[rank]
            chosen = None if active.size == self._size else active if active.size > 1 else active[0]
            threads = self._threads if chosen is None else self._threads.subset(chosen)
            if is_forced or _passes(block, threads):
                self._run_together(block, chosen, threads)
            else:
                self._held[rank] = active

    def _run_together(self, block: Block, active: Value | None, threads: Threads) -> None:
        """Follows those threads, or all, until they part, return, or may be joined by others."""
        whole = self._whole
        registers = whole if active is None else self._compact
        registers[THREADS] = threads
        fetched = written = 0
        others = min(self._ready, default=len(self._code.blocks))
        while True:
            if active is not None:
                for slot in slots_in(block.reads & ~fetched):
                    registers[slot] = whole[slot][active] if whole[slot].ndim else whole[slot]
                fetched |= block.reads | block.writes
                written |= block.writes
            for step in block.steps:
                step(registers)
            if not block.targets:
                if self._code.function.is_kernel:
                    threads.batch.exited[threads.numbers] = True
                return
            choice = 0 if block.chooser is None else _choice(block, registers[block.chooser_slot])
            if not isinstance(choice, int):
                break
            target = block.targets[choice]
            if active is not None and (target.rank >= others or not _passes(target, threads)):
                break
            block = target
        for slot in slots_in(written & block.live_out):
            value = registers[slot]
            merged = np.empty(self._size, value.dtype)
            merged[:] = whole[slot].view(value.dtype)
            merged[active] = value
            whole[slot] = merged
        positions = np.arange(self._size) if active is None else np.atleast_1d(active)
        if isinstance(choice, int):
            self._enqueue(block.targets[choice].rank, positions)
        else:
            for at, target in enumerate(block.targets):
                self._enqueue(target.rank, positions[choice == at])

    def _enqueue(self, rank: int, positions: NDArray[Any]) -> None:
        if positions.size:
            waiting = self._ready.get(rank, self._held.pop(rank, None))
            joined = positions if waiting is None else np.sort(np.concatenate((waiting, positions)), kind="stable")
            self._ready[rank] = joined


def _passes(block: Block, threads: Threads) -> bool:
    return block.gate is None or (threads.fill_blocks if block.gate is Gate.BLOCK else threads.fill_warps)


def _choice(block: Block, value: Value) -> int | NDArray[Any]:
    """The position of the next block: a number if the threads agree on it."""
    if value.dtype.kind != "b":
        value = value.view(np.uint32)
        if value.max() >= len(block.targets):
            raise SimulationError(f"brx.idx chooses target {value.max()} of {len(block.targets)}")
        return int(value.max()) if value.min() == value.max() else value
    if not value.ndim:
        return 1 if value else 0
    taken = np.count_nonzero(value)
    return 0 if taken == 0 else 1 if taken == value.size else value
