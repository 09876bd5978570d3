"""The table of rules, one for each opcode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.modules import Devices
from fusewright.runtime.feeds import Feeds

Value = Any  # an array, or nested tuples of arrays; never written to once it is made
Rule = TypeVar("Rule", bound=Callable[..., Value])


class Machine(Protocol):
    """What a rule may ask of the interpreter."""

    ftz: bool
    devices: Devices
    feeds: Feeds

    def call(self, computation: Computation, arguments: Sequence[Value]) -> Value: ...

    def map(self, computation: Computation, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Call a computation of scalars at each index of arrays of one shape."""


RULES: dict[str, Callable[..., Value]] = {}


def rule(opcodes: str) -> Callable[[Rule], Rule]:
    """Register `function(machine, instruction, *operand_values)`."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(opcodes.split(), function))
        return function

    return register
