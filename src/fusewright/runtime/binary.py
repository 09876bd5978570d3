"""A compiled program, and its form in the cache: its records, pickled, and then its constants.

Unpickling trusts an entry no more than running its machine code does, and only this very source reads it back.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusewright.errors import Source
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.runtime.observers import StepNames

if TYPE_CHECKING:
    from fusewright.ir.graph.moves import Move
    from fusewright.ir.program.calls import Call

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_NO_TEXT = Source("", "")

# Set by a caller that can queue a program's first call, and so has other work to do while its code is generated.
MAY_PROMISE = ContextVar("may_promise", default=False)


class Promised:
    """Code that can be loaded and called, though another thread is still generating it."""

    def then(self, action: Callable[[Any], None]) -> None:
        """The action gets the finished code, on any thread."""
        raise NotImplementedError


class Binary(NamedTuple):
    """All that running a program takes."""

    module: Module  # only its name, its parameters and the shape of its result count
    code: Any  # the back end's own: machine code, which may be `Promised`, or a GPU's script
    symbol: str  # where in the code a run begins
    constants: np.ndarray
    arena_bytes: int
    host_calls: list[Call]
    reused: dict[int, int]  # for each leaf of the result that takes a donated argument's memory, that argument's leaf
    names: StepNames
    layouts: Mapping[int, list[Move]] = {}  # what makes a fixed parameter from the array that it stands for
    has_tasks: bool = False  # for the CPU's pool
    is_predictable: bool = False  # on a CPU: its loops always make the same trips, and it calls nothing outside
    is_brief: bool = False  # and it is sure to be over in milliseconds, with small results


def aligned_zeros(size: int) -> np.ndarray:
    padded = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % _ALIGNMENT
    return padded[start : start + size]


def when_finished(binary: Binary, action: Callable[[Binary], None]) -> None:
    if isinstance(binary.code, Promised):
        light = binary._replace(code=None)  # a cycle would keep the code loaded
        binary.code.then(lambda code: action(light._replace(code=code)))
    else:
        action(binary)


def encode(binary: Binary) -> bytes:
    calls = [replace(call, place=call.place and call.place._replace(source=_NO_TEXT)) for call in binary.host_calls]
    light = binary._replace(module=_signature(binary.module), constants=binary.constants[:0], host_calls=calls)
    records = pickle.dumps(light)
    return b"".join([len(records).to_bytes(_LENGTH_BYTES), records, binary.constants.data])


def decode(data: memoryview, source: Source | None) -> Binary:
    """`source` is the text that the program was read from, which errors in host calls point at."""
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    binary: Binary = pickle.loads(data[_LENGTH_BYTES:end])
    constants = aligned_zeros(len(data) - end)
    constants[:] = np.frombuffer(data[end:], np.uint8)
    calls = [
        replace(call, place=source and call.place and call.place._replace(source=source)) for call in binary.host_calls
    ]
    return binary._replace(constants=constants, host_calls=calls)


def _signature(module: Module) -> Module:
    entry = module.entry
    parameters = [Instruction(each.name, "parameter", each.shape, (), each.attrs) for each in entry.parameters]
    root = Instruction("result", "call", entry.root.shape, tuple(parameters), {})
    return Module(module.name, Computation(module.name, [*parameters, root], root))
