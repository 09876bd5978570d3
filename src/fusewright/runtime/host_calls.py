"""What the host does when a compiled program hands it buffers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fusewright.hlo.graph import Instruction
from fusewright.runtime import custom_calls
from fusewright.runtime.feeds import Feeds

HostFunction = Callable[[list[np.ndarray], list[np.ndarray]], None]  # reads the first list, and fills the second


def host_function(instruction: Instruction, feeds: Feeds) -> HostFunction:
    if instruction.opcode == "infeed":
        return lambda inputs, outputs: feeds.receive_into(instruction, outputs)
    if instruction.opcode == "outfeed":
        return lambda inputs, outputs: feeds.send(instruction, inputs)
    run = custom_calls.lookup(instruction).run

    def call(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        for output, value in zip(outputs, run(instruction, inputs)):
            output[...] = value

    return call
