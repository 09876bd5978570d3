"""A module of PTX, and the launching of its kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fusewright.backends.cuda.simulator.decoding import decode
from fusewright.backends.cuda.simulator.execution import Code, Frame
from fusewright.backends.cuda.simulator.memory import Memory, Region, SimulationError, padded
from fusewright.backends.cuda.simulator.syntax import Function, Instruction, Listing, Variable
from fusewright.backends.cuda.simulator.threads import Batch, Launch

# What sm_80 and sm_90 both allow, with no opting in to more.
_MOST_THREADS = 1024
_LARGEST_BLOCK = (1024, 1024, 64)
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_MOST_SHARED_BYTES = 48 << 10
_MOST_LOCAL_BYTES = 512 << 10

_BATCH_THREADS = 1 << 15  # enough to hide the cost of a NumPy call, and few enough for registers to stay in cache
_BATCH_BYTES = 1 << 28


class PtxModule:
    """A kernel is decoded when it is first launched."""

    def __init__(self, text: str) -> None:
        self._listing = Listing(text)
        self._code: dict[str, Code] = {}
        self._data: dict[int, Region] = {}

    def launch(
        self,
        name: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[int],
        memory: Memory,
        shared_bytes: int = 0,
    ) -> None:
        """Runs a kernel to its end. Each argument is an address, or the bits of a number."""
        kernel = self._listing.functions.get(name)
        if kernel is None or not kernel.is_kernel:
            raise SimulationError(f"the module has no kernel named {name}")
        code = self._decoded(kernel, ())
        grid, block = _extents(name, "grid", grid, _LARGEST_GRID), _extents(name, "block", block, _LARGEST_BLOCK)
        _check_block(kernel, block)
        common = self._data | _parameters(kernel, args)
        launch = Launch(name, grid, block, shared_bytes, memory, self._listing.variables, common)
        blocks, at_once = math.prod(grid), _blocks_in_batch(code, launch)
        with np.errstate(all="ignore"):
            for first in range(0, blocks, at_once):
                batch = Batch(launch, first, min(at_once, blocks - first))
                Frame(code, batch.threads()).run()
                for detector in batch.detectors.values():
                    detector.barrier()

    def _decoded(self, function: Function, callers: tuple[str, ...]) -> Code:
        def callee_of(call: Instruction) -> Code:
            name = call.inputs[0] if call.inputs else None
            callee = self._listing.functions.get(name) if isinstance(name, str) else None
            if callee is None:
                raise call.error("the function that is called is not defined in this module")
            if callee.name in callers:
                raise call.error(f"the simulator does not run recursive calls, as to {callee.name}")
            return self._decoded(callee, (*callers, function.name))

        if function.name not in self._code:
            code = self._code[function.name] = decode(function, self._listing.body(function), callee_of)
            for variable in code.variables:
                if variable.space in ("global", "const") and variable.number not in self._data:
                    self._data[variable.number] = _holding(variable, variable.initial)
        return self._code[function.name]


def _holding(variable: Variable, content: bytes) -> Region:
    return Region(variable.name, variable.space, len(content), initial=content)


def _parameters(kernel: Function, args: Sequence[int]) -> dict[int, Region]:
    if len(args) != len(kernel.params):
        raise SimulationError(f"kernel {kernel.name} takes {len(kernel.params)} arguments, but was given {len(args)}")
    regions = {}
    for param, value in zip(kernel.params, args):
        try:
            regions[param.number] = _holding(param, int(value).to_bytes(param.size or 0, "little", signed=value < 0))
        except OverflowError:
            raise SimulationError(f"{value} does not fit in the {param.size} bytes of {param.name}") from None
    return regions


def _extents(kernel: str, what: str, given: int | Sequence[int], largest: tuple[int, ...]) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Sequence) else (given,)
    if len(sizes) > len(largest) or not all(1 <= size <= most for size, most in zip(sizes, largest)):
        raise SimulationError(f"the {what} of kernel {kernel} is {sizes}, but must be from 1 to {largest}")
    return (*sizes, 1, 1, 1)[:3]


def _check_block(kernel: Function, block: tuple[int, ...]) -> None:
    most = min(_MOST_THREADS, math.prod(kernel.thread_bounds.get("maxntid", (_MOST_THREADS,))))
    if math.prod(block) > most:
        raise SimulationError(f"a block of kernel {kernel.name} has {math.prod(block)} threads, but may have {most}")
    if (required := kernel.thread_bounds.get("reqntid")) and (*required, 1, 1)[:3] != block:
        raise SimulationError(f"kernel {kernel.name} requires blocks of {required}, but was given {block}")


def _blocks_in_batch(code: Code, launch: Launch) -> int:
    shared = launch.shared_bytes + sum(each.size or 0 for each in code.variables if each.space == "shared")
    local = [each.size or 0 for each in code.variables if each.space in ("local", "param")]
    for space, size, most in (("shared", shared, _MOST_SHARED_BYTES), ("local", sum(local), _MOST_LOCAL_BYTES)):
        if size > most:
            raise SimulationError(f"kernel {launch.kernel} needs {size} bytes of {space} memory, but may have {most}")
    threads = math.prod(launch.block)
    block_bytes = 8 * shared + threads * (8 * len(code.registers) + sum(map(padded, local)))
    return max(1, min(_BATCH_THREADS // threads, _BATCH_BYTES // block_bytes))
