"""Runs a compiled program on a GPU: its arguments, results and temporaries, and its calls of the host."""

from __future__ import annotations

import bisect
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.backends.gpu.actions import Action, Actions, HostStep, possible_extents
from fusewright.backends.gpu.arrays import DeviceArray
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.feeds import infeed, outfeed
from fusewright.backends.gpu.interface import (
    Addresses,
    Allocation,
    Gpu,
    Prepared,
    Transfers,
    free_dropped,
    read_decision,
)
from fusewright.backends.gpu.script import HostCall, Script
from fusewright.errors import Error
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.program.calls import Call, Infeed, Outfeed
from fusewright.options import Options
from fusewright.runtime import observers
from fusewright.runtime.arguments import array_type
from fusewright.runtime.binary import Binary
from fusewright.runtime.custom_calls import Host
from fusewright.runtime.donation import donated_leaves
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.host_calls import apply, bind
from fusewright.runtime.peers import HostFunction

Leaf = np.ndarray | DeviceArray


class Runner:
    """A function from the arguments' leaves to the result's. Its first call opens the device."""

    def __init__(self, binary: Binary, feeds: Feeds, options: Options, open_gpu: Callable[[], Gpu]) -> None:
        self._binary, self._feeds, self._open_gpu = binary, feeds, open_gpu
        self._calls = [(call, bind(call, Host(feeds, options.threads)).function) for call in binary.host_calls]
        self._loaded: _Loaded | None = None
        self._loading = threading.Lock()
        self._donated = set(donated_leaves(binary.module.entry, options.donate))
        self._results = [
            (*array_type(leaf), leaf.byte_size, binary.reused.get(n))
            for n, leaf in enumerate(binary.module.entry.root.shape.leaves())
        ]

    def __call__(self, *leaves: Leaf) -> list[Any]:
        loaded = self._loaded or self._load()
        if not observers.IS_OBSERVED:
            return self._run(loaded, loaded.action, leaves)
        spans: list[tuple[int, int, int]] = []
        results = self._run(loaded, loaded.timed_action(spans.append), leaves)
        numbers, starts, ends = np.array(spans, np.int64).reshape(-1, 3).T
        observers.publish(observers.Spans(self._binary.names, numbers, starts, ends, ends_run=True))
        return results

    def _load(self) -> _Loaded:
        with self._loading:
            self._loaded = self._loaded or _Loaded(self._binary, self._calls, self._feeds, self._open_gpu())
            return self._loaded

    def _run(self, loaded: _Loaded, action: Action, leaves: Sequence[Leaf]) -> list[Any]:
        gpu = loaded.gpu
        free_dropped()
        with gpu.current():
            given = [leaf.allocation for leaf in leaves if isinstance(leaf, DeviceArray) and leaf.allocation.gpu is gpu]
            stays = bool(given)
            if len(given) < len(leaves) or (self._donated and len(set(given)) < len(given)):
                given = self._arguments(gpu, leaves)
            addresses, results = [allocation.address for allocation in given], []
            for dtype, dims, size, reused in self._results:
                allocation = Allocation.of(gpu, size) if reused is None else given[reused]
                addresses.append(allocation.address)
                results.append(DeviceArray(allocation, dtype, dims))
            arena: list[int] = []
            try:
                for size in loaded.arena_blocks:
                    arena.append(gpu.allocate(size))
                action(addresses + loaded.own_addresses(arena))
            finally:
                for block in arena:
                    gpu.free(block, False)
            return results if stays else self._download(gpu, results)

    def _download(self, gpu: Gpu, results: Sequence[DeviceArray]) -> list[np.ndarray]:
        try:
            arrays = [np.empty(result.shape, result.dtype) for result in results]
        except MemoryError:
            raise Error(f"the host has no memory for the results of '{self._binary.module.name}'") from None
        gpu.download(_transfers([result.allocation.address for result in results], arrays))
        return arrays

    def _arguments(self, gpu: Gpu, leaves: Sequence[Leaf]) -> list[Allocation]:
        uses = Counter(leaf.allocation for leaf in leaves if isinstance(leaf, DeviceArray))
        allocations: list[Allocation] = []
        uploads: list[tuple[int, np.ndarray]] = []
        for n, leaf in enumerate(leaves):
            if not isinstance(leaf, DeviceArray):
                allocations.append(Allocation.of(gpu, leaf.nbytes))
                uploads += _transfers([allocations[-1].address], [leaf])
            elif leaf.allocation.gpu is not gpu:
                raise Error(f"an argument is on {leaf.allocation.gpu.name}, but the program runs on {gpu.name}")
            else:
                is_shared = n in self._donated and uses[leaf.allocation] > 1
                allocations.append((leaf.copy() if is_shared else leaf).allocation)
        if uploads:
            gpu.upload(uploads)
        return allocations


class _Loaded:
    def __init__(self, binary: Binary, calls: Sequence[tuple[Call, HostFunction]], feeds: Feeds, gpu: Gpu) -> None:
        script: Script = binary.code
        self.gpu = gpu
        self._module = gpu.load(script.code)
        self._constants = Allocation.holding(gpu, binary.constants)
        self._constant_addresses = [self._constants.address + offset for offset in script.constant_offsets]
        starts = [0, *script.arena_cuts]
        self.arena_blocks = [end - start for start, end in zip(starts, [*starts[1:], binary.arena_bytes]) if end]
        self._places = [(n := bisect.bisect(starts, at) - 1, at - starts[n]) for at, _ in script.temporaries]
        self._last_addresses: tuple[list[int] | None, list[int]] = (None, [])
        self._host_steps = [_host_step(gpu, feeds, *call) for call in calls]
        self._steps = script.steps
        entry = binary.module.entry
        given = sum(1 for value in (*entry.parameters, entry.root) for _ in value.shape.leaves())
        self._extents = possible_extents(self._steps, given + len(script.constant_offsets), script.temporaries)
        actions = Actions(
            self._extents, lambda listed: gpu.prepare(self._module, listed), lambda call: self._host_steps[call.number]
        )
        self.action = actions.sequence(self._steps)

    def own_addresses(self, arena: list[int]) -> list[int]:
        """Of the constants and the temporaries. A pool mostly gives the same arena again."""
        last = self._last_addresses
        if last[0] != arena:
            temporaries = [arena[block] + at if arena else 0 for block, at in self._places]
            last = self._last_addresses = arena, self._constant_addresses + temporaries
        return last[1]

    def timed_action(self, note: Callable[[tuple[int, int, int]], None]) -> Action:
        """Runs the steps apart, and notes each one's position, start and end. The device tells only durations."""

        def prepare(listed: CommandList) -> Prepared:
            def run(addresses: Addresses) -> int:
                start = time.monotonic_ns()
                for command, seconds in zip(listed.commands, self.gpu.measure(self._module, listed, addresses)):
                    note((command.position, start, start := start + round(seconds * 1e9)))
                return read_decision(self.gpu, listed, addresses)

            return run

        def host(call: HostCall) -> HostStep:
            def run(inputs: list[int], outputs: list[int]) -> None:
                start = time.monotonic_ns()
                self._host_steps[call.number](inputs, outputs)
                note((call.position, start, time.monotonic_ns()))

            return run

        return Actions(self._extents, prepare, host).sequence(self._steps)


def _host_step(gpu: Gpu, feeds: Feeds, call: Call, function: HostFunction) -> HostStep:
    if isinstance(call.callee, Infeed):
        return lambda _, outputs: infeed(feeds, call, gpu, outputs)
    if isinstance(call.callee, Outfeed):
        return lambda inputs, _: outfeed(feeds, call, gpu, inputs)
    kept = [n for n in range(len(call.results)) if n not in call.scratch]

    def run(inputs: list[int], outputs: list[int]) -> None:
        given = list(map(_empty, call.operands))
        gpu.download(_transfers(inputs, given))
        made = apply(call, function, given)
        gpu.upload(_transfers([outputs[n] for n in kept], [made[n] for n in kept]))

    return run


def _empty(leaf: Shape) -> np.ndarray:
    dtype, dims = array_type(leaf)
    return np.empty(dims, dtype)


def _transfers(addresses: Sequence[int], arrays: Sequence[np.ndarray]) -> Transfers:
    return [(address, array) for address, array in zip(addresses, arrays) if array.size]
