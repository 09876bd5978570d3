"""What `compile` returns."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.api.journal import current_journal
from fusewright.errors import Error, suggestion
from fusewright.frontend.given import Given
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.modules import Module
from fusewright.options import Options
from fusewright.runtime import host_calls
from fusewright.runtime.arguments import Signature
from fusewright.runtime.binary import Binary, Promised, decode, encode, when_finished
from fusewright.runtime.cache import Cache
from fusewright.runtime.collector import seldom_collecting
from fusewright.runtime.donation import Donation, donated_leaves
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.memory import memory_limit

if TYPE_CHECKING:
    from fusewright.api.report.report import Report
    from fusewright.backends.device import Backend
    from fusewright.ir.graph.moves import Move
    from fusewright.passes.pipeline import Compilation


class Executable:
    """A compiled program. Call it with an array, or nested tuples of arrays, for each parameter."""

    _stages: tuple[str, ...]
    _layouts: Mapping[int, list[Move]] = {}
    was_cached = False

    def __init__(self, module: Module, options: Options) -> None:
        self._name = module.name
        self._options = options
        self._signature = Signature(module.entry)

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError

    def specialize(self, *args: Any) -> Executable:
        """With symbolic sizes, the version for arguments of these shapes. Any other executable is its own."""
        return self

    def emit(self, stage: str) -> str:
        """The program as text, at some stage of its compilation."""
        if stage not in self._stages:
            hint = suggestion(str(stage), self._stages) or f"; it has {', '.join(self._stages)}"
            raise Error(f"the {self._options.target} target has no stage {stage!r}{hint}")
        return self._emit(stage)

    def explain(self) -> Report:
        """The program's kernels, copies, refused fusions and memory."""
        raise Error(f"the {self._options.target} target makes no kernels, so there is nothing to explain")

    def profile(self, *args: Any) -> Report:
        """What `explain` gives, with each step's time on these arguments, which are never written."""
        raise Error(f"the {self._options.target} target makes no kernels, so there is nothing to profile")

    def _direct_call(self) -> Callable[..., Any]:
        """What calls it with no Python between, or gives NotImplemented for arguments that need any."""
        return _decline

    def _emit(self, stage: str) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<executable {self._name} for {self._options.target}>"


class Interpreted(Executable):
    _stages = ("hlo",)

    def __init__(self, given: Given, options: Options, feeds: Feeds) -> None:
        from fusewright.reference.graph import Interpreter

        self._module = given.module
        super().__init__(self._module, options)
        donated_leaves(self._module.entry, options.donate)  # checked, though the reference writes to no argument
        self._interpreter = Interpreter(self._module, options.ftz, feeds)

    def __call__(self, *args: Any) -> Any:
        return self._signature.unflatten(self._interpreter.run(self._signature.flatten(args)))

    def _emit(self, stage: str) -> str:
        return str(self._module)


class Native(Executable):
    """Code for a device, from the cache or from its compiler."""

    def __init__(self, given: Given, options: Options, feeds: Feeds, backend: Backend) -> None:
        start = time.perf_counter()
        self._given = given
        self._backend = backend
        self._stages = ("hlo", "loops", *backend.stages)
        cache = Cache() if options.cache else None
        binary = self._through_cache(cache, options) if cache else self._compile()
        super().__init__(binary.module, options)
        entry = binary.module.entry
        self._call, self._names = backend.load(binary, feeds, cache), binary.names
        self._layouts, self._is_predictable = binary.layouts, binary.is_predictable
        self._is_brief, self._was_promised = binary.is_brief, isinstance(binary.code, Promised)
        self._donation = Donation(entry, options.donate, binary.reused) if options.donate else None
        self._is_flat = all(part.is_array for part in entry.root.shape.elements or [entry.root.shape])
        self._quick = self._call if self._signature.takes_arrays and not self._donation else _decline
        if journal := current_journal():
            journal.add(f"{given.digest()} {options}", binary.names, self.explain, time.perf_counter() - start)

    def __call__(self, *args: Any) -> Any:
        try:
            result = self._quick(*args)
            if result is NotImplemented:
                result = self._call_after_converting(args)
        except MemoryError:
            raise Error(f"'{self._name}' ran out of memory") from None
        return result if self._is_flat else self._signature.unflatten(result)

    def _direct_call(self) -> Callable[..., Any]:
        return self._quick if self._is_flat else _decline

    def _call_after_converting(self, args: tuple[Any, ...]) -> Any:
        leaves = self._signature.flatten(args)
        if not self._donation:
            return self._call(*leaves)
        for n in self._donation.unsafe(leaves):
            leaves[n] = leaves[n].copy()
        return self._donation.recast(self._call(*leaves))

    def explain(self) -> Report:
        return self._describe(self._backend.compile(self._given.module))

    def profile(self, *args: Any) -> Report:
        from fusewright.api.report import limits, timing

        leaves = self._leaves(args)
        compilation = self._backend.compile(self._given.module)
        donated = set(donated_leaves(self._given.module.entry, self._options.donate))
        runs = timing.measure(
            compilation,
            self._names,
            lambda: self._call(*(x.copy() if n in donated else x for n, x in enumerate(leaves))),
        )
        return timing.with_times(self._describe(compilation), runs, limits.limits_of(self._backend, self._options))

    def kernel_files(self) -> dict[str, bytes]:
        return self._backend.compile(self._given.module).kernel_files()

    def _leaves(self, args: tuple[Any, ...]) -> list[Any]:
        return self._signature.flatten(args)

    def _describe(self, compilation: Compilation) -> Report:
        from fusewright.api.report.describing import describe

        return describe(compilation, self._options.target, self._backend.stages[-1])

    def _emit(self, stage: str) -> str:
        from fusewright.ir.program.printer import print_program
        from fusewright.passes.lower.outline import Outline

        compilation = self._backend.compile(self._given.module)
        if stage == "hlo":
            return str(Outline(compilation.normalized, compilation.dataflow).module)
        if stage == "loops":
            return print_program(compilation.program, compilation.device_programs)
        return compilation.emit(stage)

    def _through_cache(self, cache: Cache, options: Options) -> Binary:
        # NumPy folds constants, and the limits on memory decide what is refused.
        surroundings = sys.version, np.__version__, memory_limit(), self._backend.capacity
        key = f"{self._given.digest()} {options} {self._backend.identity} {surroundings}"
        if stored := cache.read(key):
            binary = decode(stored, self._given.source)
            if all(host_calls.is_current(call) for call in binary.host_calls):
                self.was_cached = True
                return binary
        binary = self._compile()
        when_finished(binary, lambda finished: cache.write(key, encode(finished)))
        return binary

    @seldom_collecting()  # until the compilation is freed, which leaves the collector little
    def _compile(self) -> Binary:
        module = self._given.module
        self._given.forget_module()
        compilation = self._backend.compile(module, to_run=True)
        if capacity := self._backend.capacity:
            program = compilation.program
            held = {*program.parameters, *program.results}  # a donated parameter is a result too
            needed = compilation.arena_bytes + sum(buffer.byte_size for buffer in held)
            if needed > capacity.byte_count:
                capacity.check(needed, f"'{module.name}'", _largest(module).place)
        return compilation.binary()


def _decline(*args: Any) -> Any:
    return NotImplemented


def _largest(module: Module) -> Instruction:
    instructions = (instruction for computation in module.computations() for instruction in computation.instructions)
    return max(instructions, key=lambda instruction: instruction.shape.byte_size)
