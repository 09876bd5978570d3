"""Instructions that the threads of a warp run together: shuffles and votes."""

from __future__ import annotations

import functools
import re

import numpy as np

from fusewright.backends.cuda.simulator.operations import Operation, Value, operation
from fusewright.backends.cuda.simulator.syntax import Instruction
from fusewright.backends.cuda.simulator.threads import WARP, Threads

_EVERY_LANE = _UNDEFINED = 0xFFFFFFFF


def warp_operation(instruction: Instruction) -> Operation | None:
    """Its computation takes the active threads before the operands."""
    if found := re.fullmatch(r"shfl\.sync\.(up|down|bfly|idx)\.b32", instruction.mnemonic):
        shuffle = functools.partial(_shuffle, instruction, found[1])
        return operation(shuffle, "b32", "s32", "s32", "b32", results=min(2, len(instruction.outputs)))
    if found := re.fullmatch(r"vote\.sync\.(all\.pred|any\.pred|uni\.pred|ballot\.b32)", instruction.mnemonic):
        return operation(functools.partial(_vote, instruction, found[1].partition(".")[0]), "pred", "b32")
    return None


def _ballot(threads: Threads, numbers: Value, lanes: Value) -> Value:
    """For each of `threads`, the mask of the lanes of its warp that are among `numbers`."""
    masks = np.bincount(np.atleast_1d(numbers - lanes), np.atleast_1d(2.0**lanes), threads.batch.size)
    return masks[threads.numbers - threads.lane].astype(np.uint32)


def _check_members(instruction: Instruction, threads: Threads, members: Value) -> None:
    if threads.fill_warps and not members.ndim and members == _EVERY_LANE:
        return
    batch = threads.batch
    living = Threads(batch, np.flatnonzero(~batch.exited))
    absent = _ballot(threads, living.numbers, living.lane) & ~_ballot(threads, threads.numbers, threads.lane)
    wrong = np.atleast_1d((absent & members != 0) | (members >> threads.lane & 1 == 0))
    if wrong.any():
        thread = threads.describe(int(wrong.argmax()))
        raise instruction.error(f"divergent warp: the mask of {thread} does not match the lanes that arrive")


def _shuffle(
    instruction: Instruction, mode: str, threads: Threads, value: Value, step: Value, bounds: Value, members: Value
) -> tuple[Value, ...]:
    _check_members(instruction, threads, members)
    lane, step, segment = threads.lane, step & WARP - 1, bounds >> 8 & WARP - 1
    first = lane & segment
    limit = first | bounds & WARP - 1 & ~segment
    if mode == "idx":
        source = first | step & ~segment
    else:
        source = lane - step if mode == "up" else lane + step if mode == "down" else lane ^ step
    in_range = source >= limit if mode == "up" else source <= limit
    source = np.where(in_range, source, lane)
    offered = np.full(threads.batch.size + WARP, _UNDEFINED, np.uint32)
    offered[slice(threads.batch.size) if threads.are_all else threads.numbers] = value
    result = offered[threads.numbers - lane + source]
    if threads.batch.block_size % WARP:  # the last warp is short, and the next block's threads are not its lanes
        result = np.where(threads.in_block - lane + source < threads.batch.block_size, result, np.uint32(_UNDEFINED))
    return result, in_range


def _vote(instruction: Instruction, mode: str, threads: Threads, vote: Value, members: Value) -> tuple[Value, ...]:
    _check_members(instruction, threads, members)
    numbers, lanes, votes = np.broadcast_arrays(threads.numbers, threads.lane, vote)
    ayes, noes = (_ballot(threads, numbers[side], lanes[side]) & members for side in (votes, ~votes))
    return ({"ballot": ayes, "any": ayes != 0, "all": noes == 0, "uni": (ayes == 0) | (noes == 0)}[mode],)
