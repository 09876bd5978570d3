"""Runs a compiled program's steps on a GPU. The host takes each branch, so Ctrl-C is seen between launches."""

from __future__ import annotations

import functools
import json
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from fusewright.backends.cuda.arrays import DeviceArray
from fusewright.backends.cuda.feeds import infeed, outfeed
from fusewright.backends.cuda.gemm import Gemm
from fusewright.backends.cuda.gpu import Allocation, Gpu
from fusewright.errors import Error
from fusewright.hlo.graph import Instruction
from fusewright.matmul import GemmPlan
from fusewright.runtime.arguments import array_type
from fusewright.runtime.binary import Binary
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.host_calls import host_function

Addresses = list[int]  # of every buffer, in one run
Action = Callable[[Addresses], None]
HostCalls = Sequence[tuple[Instruction, Callable[[list[np.ndarray], list[np.ndarray]], None]]]


class Runner:
    """A function from the arguments' leaves to the result's. Its first call opens the device."""

    def __init__(self, binary: Binary, feeds: Feeds, donated: Collection[int], open_gpu: Callable[[], Gpu]) -> None:
        calls = [(call, host_function(call, feeds)) for call in binary.host_calls]
        self._load = functools.cache(lambda: _Loaded(binary, calls, feeds, open_gpu()))
        self._loading = threading.Lock()
        self._donated = donated
        self._reused = binary.reused
        self._results = [(*array_type(leaf), leaf.byte_size) for leaf in binary.module.entry.root.shape.leaves()]

    def __call__(self, *leaves: np.ndarray | DeviceArray) -> list[Any]:
        with self._loading:
            loaded = self._load()
        gpu = loaded.gpu
        with gpu.current():
            arguments = self._arguments(gpu, leaves)
            results = [
                DeviceArray(arguments[self._reused[n]] if n in self._reused else Allocation.of(gpu, size), dtype, dims)
                for n, (dtype, dims, size) in enumerate(self._results)
            ]
            loaded.run([*arguments, *(result.allocation for result in results)])
            if any(isinstance(leaf, DeviceArray) for leaf in leaves):
                return results
            gpu.synchronize()
            return [np.asarray(result) for result in results]

    def _arguments(self, gpu: Gpu, leaves: Sequence[np.ndarray | DeviceArray]) -> list[Allocation]:
        uses = Counter(leaf.allocation for leaf in leaves if isinstance(leaf, DeviceArray))
        allocations = []
        for n, leaf in enumerate(leaves):
            if not isinstance(leaf, DeviceArray):
                allocations.append(Allocation.holding(gpu, leaf))
            elif leaf.allocation.gpu is not gpu:
                raise Error(f"an argument is on {leaf.allocation.gpu.name}, but the program runs on {gpu.name}")
            else:
                allocations.append(
                    (leaf.copy() if n in self._donated and uses[leaf.allocation] > 1 else leaf).allocation
                )
        return allocations


class _Loaded:
    def __init__(self, binary: Binary, calls: HostCalls, feeds: Feeds, gpu: Gpu) -> None:
        script = json.loads(binary.code)
        self.gpu = gpu
        self._constants = Allocation.holding(gpu, binary.constants)
        self._constant_addresses = [self._constants.address + offset for offset in script["constants"]]
        self._temporaries: list[int] = script["temporaries"]
        self._arena_bytes = binary.arena_bytes
        self._run = _Actions(gpu, gpu.load(script["ptx"]), calls, feeds).sequence(script["steps"])

    def run(self, given: Sequence[Allocation]) -> None:
        arena = Allocation.of(self.gpu, self._arena_bytes)
        temporaries = [arena.address + offset for offset in self._temporaries]
        self._run([*(allocation.address for allocation in given), *self._constant_addresses, *temporaries])


class _Actions:
    """Has a method for each kind of step, which takes what the script says of it."""

    def __init__(self, gpu: Gpu, module: Any, host_calls: HostCalls, feeds: Feeds) -> None:
        self._gpu, self._module, self._host_calls, self._feeds = gpu, module, host_calls, feeds

    def sequence(self, steps: list[list[Any]]) -> Action:
        actions: list[Action] = [getattr(self, kind)(*details) for kind, *details in steps]

        def run(at: Addresses) -> None:
            for action in actions:
                action(at)

        return run

    def launch(self, name: str, groups: int, threads: int, args: list[int]) -> Action:
        return lambda at: self._gpu.launch(self._module, name, groups, threads, [at[n] for n in args])

    def copy(self, source: int, target: int, size: int) -> Action:
        return lambda at: self._gpu.copy(at[target], at[source], size) if size else None

    def swap(self, first: int, second: int) -> Action:
        def run(at: Addresses) -> None:
            at[first], at[second] = at[second], at[first]

        return run

    def gemm(self, fields: list[Any], matrices: list[int]) -> Action:
        gemm = Gemm(GemmPlan(*fields[0]), *fields[1:])
        return lambda at: self._gpu.gemm(gemm.arguments(*[at[n] for n in matrices]))

    def host(self, number: int, inputs: list[int], outputs: list[int]) -> Action:
        gpu, (instruction, function) = self._gpu, self._host_calls[number]
        if instruction.opcode == "infeed":
            return lambda at: infeed(self._feeds, instruction, gpu, [at[n] for n in outputs])
        if instruction.opcode == "outfeed":
            return lambda at: outfeed(self._feeds, instruction, gpu, [at[n] for n in inputs])

        def run(at: Addresses) -> None:
            given = [self._read(at[n], *array_type(x.shape)) for n, x in zip(inputs, instruction.operands)]
            made = [np.empty(dims, dtype) for dtype, dims in map(array_type, instruction.shape.leaves())]
            function(given, made)
            for n, array in zip(outputs, made):
                if array.size:
                    gpu.upload(at[n], array)

        return run

    def loop(self, test: list[Any], condition: int, body: list[Any]) -> Action:
        run_test, run_body = self.sequence(test), self.sequence(body)

        def run(at: Addresses) -> None:
            run_test(at)
            while self._read(at[condition], np.uint8):
                run_body(at)
                run_test(at)

        return run

    def branch(self, selector: int, is_pred: bool, cases: list[list[Any]]) -> Action:
        actions = [self.sequence(case) for case in cases]

        def run(at: Addresses) -> None:
            number = int(not self._read(at[selector], np.uint8) if is_pred else self._read(at[selector], np.int32))
            actions[number if 0 <= number < len(actions) else -1](at)

        return run

    def _read(self, address: int, dtype: Any, dims: tuple[int, ...] = ()) -> np.ndarray:
        array = np.empty(dims, dtype)
        if array.size:
            self._gpu.download(array, address)
        return array
