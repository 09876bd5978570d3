"""Finds what a Fourier transform can compute from each element as it writes that out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import POINTWISE


def transform_chains(
    computation: Computation, stored: Collection[Instruction] = ()
) -> dict[Instruction, list[Instruction]]:
    """For each `fft`: itself, perhaps a transpose, and reshapes and elementwise ops, each the only user of the last.

    A chain ends at the first value that is `stored`.
    """
    chains = {instruction: [instruction] for instruction in computation.instructions if instruction.opcode == "fft"}
    users: dict[Instruction, set[Instruction]] = defaultdict(set)
    for user in computation.instructions if chains else ():
        for operand in user.operands:
            users[operand].add(user)
    taken: set[Instruction] = set()
    for chain in chains.values():
        while len(users[last := chain[-1]]) == 1 and last is not computation.root and last not in stored:
            (user,) = users[last]
            is_view = user.opcode == "reshape" or (user.opcode == "transpose" and len(chain) == 1)
            if user in taken or not (is_view or (user.opcode in POINTWISE and user.shape.dims == last.shape.dims)):
                break
            chain.append(user)
        taken.update(chain)
    return chains
