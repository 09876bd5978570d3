"""What the threads of a warp run together: a butterfly shuffle among all its lanes, and the tensor cores' work."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fusewright.backends.cuda.simulator.operations import Value
from fusewright.backends.cuda.simulator.syntax import TYPES, Instruction
from fusewright.backends.cuda.simulator.threads import WARP, Threads

_UNDEFINED, _TF32_BITS = np.uint32(0xFFFFFFFF), np.uint32(0xFFFFE000)
LOAD_MATRICES = re.compile(r"ldmatrix\.sync\.aligned\.m8n8\.x4(\.trans)?\.shared\.b16")
MULTIPLY_MATRICES = re.compile(
    r"mma\.sync\.aligned\.m16n8k(?:16(?=.*f16)|8(?=.*tf32)|32(?=.*s32))\.row\.col\.(f32|s32)\.(\w+)\.\2\.\1"
)


def is_shuffle(instruction: Instruction) -> bool:
    return instruction.mnemonic == "shfl.sync.bfly.b32" and instruction.inputs[2:] == ["31", "-1"]


def shuffle(instruction: Instruction, threads: Threads, value: Value, distance: Value) -> Value:
    batch = threads.batch
    if not threads.fill_warps:
        _check_all_arrive(instruction, threads)
    to_partner = (threads.lane ^ distance & WARP - 1) - threads.lane
    offered = np.full(batch.size + WARP, _UNDEFINED)
    offered[slice(batch.size) if threads.are_all else threads.numbers] = value
    received = offered[threads.numbers + to_partner]
    if batch.block_size % WARP:  # the last warp is short, and the next block's threads are not its lanes
        return np.where(threads.in_block + to_partner < batch.block_size, received, _UNDEFINED)
    return received


def deal_matrices(instruction: Instruction, threads: Threads, rows: Sequence[Value], transposes: bool) -> list[Value]:
    """Each lane has loaded the four words of a row, and eight such lanes make a matrix of 16-bit numbers."""
    matrices = _by_warp(instruction, threads, rows).view(np.uint16).reshape(-1, 4, 8, 8)
    words = np.ascontiguousarray(matrices.swapaxes(2, 3) if transposes else matrices).view(np.uint32)
    return [words[:, n].ravel() for n in range(4)]


def multiply_matrices(
    instruction: Instruction, threads: Threads, words: Sequence[Value], total: str, factor: str
) -> list[Value]:
    """A lane's number is that of its row or column, times four, plus its place in that. The sum rounds once."""
    held = _by_warp(instruction, threads, words).reshape(-1, 8, 4, 10)
    a = held[..., :4].reshape(-1, 8, 4, 2, 2).transpose(0, 4, 1, 3, 2).reshape(-1, 16, 8)
    b = held[..., 4:6].swapaxes(2, 3).reshape(-1, 8, 8)
    c = held[..., 6:].view(TYPES[total])
    wide = np.float64 if total == "f32" else np.int64
    a, b = (
        ((x & _TF32_BITS).view(np.float32) if factor == "tf32" else x.view(TYPES[factor])).astype(wide)
        for x in map(np.ascontiguousarray, (a, b))
    )
    products = (a @ b.swapaxes(1, 2)).reshape(-1, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4).reshape(c.shape)
    return [(c[..., n] + products[..., n]).astype(c.dtype).ravel() for n in range(4)]


def _by_warp(instruction: Instruction, threads: Threads, words: Sequence[Value]) -> Value:
    """Indexed by warp, lane and word."""
    if not threads.fill_warps or threads.batch.block_size % WARP:
        raise instruction.error(
            f"divergent warp: {threads.describe()} runs {instruction.mnemonic} without all 32 lanes"
        )
    each = [np.broadcast_to(word.view(np.uint32), threads.numbers.shape) for word in words]
    return np.stack(each, -1).reshape(-1, WARP, len(words))


def _check_all_arrive(instruction: Instruction, threads: Threads) -> None:
    """Only lanes that have exited may stay away."""
    is_awaited = ~threads.batch.exited
    is_awaited[threads.numbers] = False
    awaited = Threads(threads.batch, np.flatnonzero(is_awaited))
    is_waiting = np.isin(threads.numbers - threads.lane, awaited.numbers - awaited.lane)
    if is_waiting.any():
        thread = threads.describe(int(is_waiting.argmax()))
        raise instruction.error(f"divergent warp: {thread} waits for lanes that do not arrive")
