"""Runs a compiled program on a GPU: its arguments, results and temporaries, and its calls of the host."""

from __future__ import annotations

import bisect
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.backends.gpu import dlpack
from fusewright.backends.gpu.actions import Action, Actions, HostStep, possible_extents
from fusewright.backends.gpu.arrays import DeviceArray, Form, new_arrays
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.feeds import infeed, outfeed
from fusewright.backends.gpu.interface import Addresses, Gpu, Prepared, Transfers, read_decision
from fusewright.backends.gpu.script import HostCall, Script
from fusewright.errors import Error, OutOfMemory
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

_BYTE = np.dtype(np.uint8)


class Runner:
    """A function from the arguments' leaves to the result's, which are on the device. Its first call opens that."""

    def __init__(self, binary: Binary, feeds: Feeds, options: Options, open_gpu: Callable[[], Gpu]) -> None:
        self._binary, self._feeds, self._open_gpu = binary, feeds, open_gpu
        self._calls = [(call, bind(call, Host(feeds, options.threads)).function) for call in binary.host_calls]
        self._loaded: _Loaded | None = None
        self._loading = threading.Lock()
        self._donated = set(donated_leaves(binary.module.entry, options.donate))
        self._gives_tuple = binary.module.entry.root.shape.is_tuple

    def __call__(self, *leaves: Leaf) -> list[DeviceArray]:
        """The leaves have the right types, and may be anywhere."""
        loaded = self._loaded or self._load()
        arrays = self._ready(loaded, leaves)
        return loaded.run(arrays, [array.address for array in arrays])

    def run_if_ready(self, *args: Any) -> Any:
        """As `Backend.load` describes: it takes only arrays that are on the device, and safe to donate."""
        loaded = self._loaded
        try:
            if not loaded or [arg.form for arg in args] != loaded.parameters:
                return NotImplemented
        except AttributeError:
            return NotImplemented
        addresses = [arg.address for arg in args]
        if self._donated and (len(set(addresses)) < len(addresses) or [arg for arg in args if arg.is_read_only]):
            return NotImplemented
        results = loaded.run(args, addresses)
        return tuple(results) if self._gives_tuple else results[0]

    def resident(self, value: Any) -> DeviceArray | None:
        """One of our arrays, or another library's that lies on this GPU."""
        if isinstance(value, DeviceArray):
            return value
        try:
            device = tuple(value.__dlpack_device__())
        except Exception:  # another library's code may raise anything, and reading it on the host will say what
            return None
        if device[0] != dlpack.CUDA or device != (gpu := self._open_gpu()).dlpack_device:
            return None
        try:
            return DeviceArray.borrowing(gpu, dlpack.take(value.__dlpack__()))
        except (BufferError, RuntimeError, TypeError) as error:
            raise Error(f"a {type(value).__name__} on {gpu.name} cannot be taken through DLPack: {error}") from error

    def fetch(self, results: Sequence[DeviceArray]) -> list[np.ndarray]:
        try:
            arrays = [np.empty(result.shape, result.dtype) for result in results]
        except MemoryError:
            raise OutOfMemory(f"the host has no memory for the results of '{self._binary.module.name}'") from None
        (self._loaded or self._load()).gpu.download(_transfers([result.address for result in results], arrays))
        return arrays

    def _load(self) -> _Loaded:
        with self._loading:
            self._loaded = self._loaded or _Loaded(self._binary, self._calls, self._feeds, self._open_gpu())
            return self._loaded

    def _ready(self, loaded: _Loaded, leaves: Sequence[Leaf]) -> list[DeviceArray]:
        uses = Counter(leaf.address for leaf in leaves if isinstance(leaf, DeviceArray)) if self._donated else {}
        gpu, arrays = loaded.gpu, []
        uploads: list[tuple[int, np.ndarray]] = []
        for n, (leaf, form) in enumerate(zip(leaves, loaded.parameters)):
            if not isinstance(leaf, DeviceArray):
                arrays += new_arrays([form])
                uploads += _transfers([arrays[-1].address], [leaf])
            elif leaf.form.gpu is not gpu:
                raise Error(f"an argument is on {leaf.form.gpu.name}, but the program runs on {gpu.name}")
            else:
                is_spared = n in self._donated and (leaf.is_read_only or uses[leaf.address] > 1)
                arrays.append(leaf.copy() if is_spared else leaf)
        if uploads:
            gpu.upload(uploads)
        return arrays


class _Loaded:
    def __init__(self, binary: Binary, calls: Sequence[tuple[Call, HostFunction]], feeds: Feeds, gpu: Gpu) -> None:
        script: Script = binary.code
        entry = binary.module.entry
        self.gpu, self._names = gpu, binary.names
        self._module = gpu.load(script.code)
        self.parameters = [Form.of(gpu, *array_type(leaf)) for each in entry.parameters for leaf in each.shape.leaves()]
        results = [Form.of(gpu, *array_type(leaf)) for leaf in entry.root.shape.leaves()]
        self._reused = [(n, source, results[n]) for n, source in sorted(binary.reused.items())]
        self._result_count = len(results)
        starts = [0, *script.arena_cuts]
        blocks = [end - start for start, end in zip(starts, [*starts[1:], binary.arena_bytes]) if end]
        self._made = [form for n, form in enumerate(results) if n not in binary.reused]  # for each call
        self._made += [Form.of(gpu, _BYTE, (size,)) for size in blocks]
        self._constants = DeviceArray.holding(gpu, binary.constants)
        self._constant_addresses = [self._constants.address + offset for offset in script.constant_offsets]
        self._places = [(n := bisect.bisect(starts, at) - 1, at - starts[n]) for at, _ in script.temporaries]
        self._last_addresses: tuple[list[int] | None, list[int]] = (None, [])
        self._host_steps = [_host_step(gpu, feeds, *call) for call in calls]
        self._steps = script.steps
        given = len(self.parameters) + len(results)
        self._extents = possible_extents(self._steps, given + len(script.constant_offsets), script.temporaries)
        actions = Actions(
            self._extents, lambda listed: gpu.prepare(self._module, listed), lambda call: self._host_steps[call.number]
        )
        self._action = actions.sequence(self._steps)

    def run(self, arguments: Sequence[DeviceArray], addresses: list[int]) -> list[DeviceArray]:
        """`addresses` has the arguments', and gets those of all other buffers."""
        arrays, count = new_arrays(self._made), self._result_count
        for n, source, form in self._reused:
            given = arguments[source]
            arrays.insert(n, given if given.form is form else DeviceArray.at(form, given.address, given.base or given))
        made = [array.address for array in arrays]
        arena, last = made[count:], self._last_addresses
        if last[0] != arena:  # a pool mostly gives the same one again
            temporaries = [arena[block] + at if arena else 0 for block, at in self._places]
            last = self._last_addresses = arena, self._constant_addresses + temporaries
        addresses += made[:count]
        addresses += last[1]
        (self._run_observed if observers.IS_OBSERVED else self._action)(addresses)
        return arrays[:count]

    def _run_observed(self, addresses: list[int]) -> None:
        spans: list[tuple[int, int, int]] = []
        self._timed_action(spans.append)(addresses)
        numbers, starts, ends = np.array(spans, np.int64).reshape(-1, 3).T
        observers.publish(observers.Spans(self._names, numbers, starts, ends, ends_run=True))

    def _timed_action(self, note: Callable[[tuple[int, int, int]], None]) -> Action:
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
