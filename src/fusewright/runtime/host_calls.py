"""What the host does when a compiled program hands it buffers."""

from __future__ import annotations

import os

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.random import SEED
from fusewright.ir.graph.ops.traits import EXCHANGES
from fusewright.runtime import custom_calls
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.peers import HostFunction

__all__ = ["HostFunction", "host_function"]


def host_function(instruction: Instruction, feeds: Feeds) -> HostFunction:
    if instruction.opcode == "infeed":
        return lambda inputs, outputs: feeds.receive_into(instruction, outputs)
    if instruction.opcode == "outfeed":
        return lambda inputs, outputs: feeds.send(instruction, inputs)
    if instruction.opcode == SEED:
        return lambda inputs, outputs: np.copyto(outputs[0], np.frombuffer(os.urandom(outputs[0].nbytes), np.uint64))
    if instruction.opcode in EXCHANGES:
        groups = instruction.attrs.get("replica_groups") or instruction.attrs.get("source_target_pairs", ())
        return feeds.peers.exchange(instruction.opcode, groups, sum(x.shape.byte_size for x in instruction.operands))
    run = custom_calls.lookup(instruction).run

    def call(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        for output, value in zip(outputs, run(instruction, inputs)):
            output[...] = value

    return call
