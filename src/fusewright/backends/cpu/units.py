"""Deals a program's functions into modules, whose code other cores generate while Python writes the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fusewright.backends.cpu.generating import promises, threads
from fusewright.backends.cpu.machine_code import describe, joined, machine_for
from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.compiler import Machine, ObjectFile
from fusewright.backends.llvm.symbols import Symbol, unit_text
from fusewright.runtime.binary import Promised
from fusewright.runtime.cache import Cache
from fusewright.runtime.cores import usable_cores

# A module costs as much as twenty lines in it, and takes pages of its own once it is loaded.
_HOT_LINES = 120
_QUICK_LINES = 1200
_SHARE_OF_PROGRAM = 32  # so the number of modules grows only with the logarithm of a program's size
_WAITING_PER_CORE = 4  # bounds the memory that parsed modules take, and the work that is left after a Ctrl-C
# Eager ops that differ in their names, or in the shapes of as many elements, often have the same text.
_REMEMBERED: dict[tuple[str, Machine], bytes] = {}
_MOST_REMEMBERED, _REMEMBERED_CHARACTERS = 256, 4096


class _Running(NamedTuple):
    job: threads.Generation
    number: int
    keep: Callable[[bytes], None]  # for other programs


@dataclass(eq=False, repr=False)
class _Batch:
    least_lines: int
    symbols: list[Symbol] = field(default_factory=list)
    lines: int = 0


class Units:
    """A long hot function is a module by itself, which the cache keeps for any other program that has the same one."""

    def __init__(self, processor: Processor, attributes: str, cache: Cache | None) -> None:
        self._processor, self._attributes, self._cache = processor, attributes, cache
        self._seen: set[str] = set()
        self._lines = 0
        self._hot, self._quick = _Batch(2 * _HOT_LINES), _Batch(_QUICK_LINES)
        self._files: list[bytes] = []  # in an order that depends on the program alone
        self._running: deque[_Running] = deque()
        self._cores = usable_cores()

    def add(self, symbols: Iterable[Symbol]) -> None:
        """These, and all that they use."""
        waiting = list(symbols)
        for symbol in waiting:
            if symbol.is_defined and symbol.name not in self._seen:
                self._seen.add(symbol.name)
                waiting += symbol.uses()
                if not symbol.is_private:
                    self._place(symbol)

    def start_hot(self) -> None:
        """There is no more to wait for."""
        self._flush(self._hot)

    def code(self) -> bytes:
        """For a `Library`."""
        self._flush(self._hot)
        self._flush(self._quick, here=True)
        while self._running:
            self._finish_oldest()
        return joined(self._files)

    def promise(self, entry: str) -> bytes | Promised:
        """The same, for a caller that has other work to do meanwhile."""
        self._flush(self._hot)
        self._flush(self._quick)
        if not self._running:
            return self.code()
        jobs = {running.number: running.job for running in self._running}
        return promises.Promise([jobs.get(n, file) for n, file in enumerate(self._files)], entry, self.code)

    def _place(self, symbol: Symbol) -> None:
        lines = symbol.definition("").count("\n")
        self._lines += lines
        share = self._lines // _SHARE_OF_PROGRAM
        if symbol.is_common or (symbol.is_hot and lines >= max(_HOT_LINES, share)):
            self._start([symbol], is_shared=True)
            return
        batch = self._hot if symbol.is_hot else self._quick
        batch.symbols.append(symbol)
        batch.lines += lines
        if batch.lines >= max(batch.least_lines, share):
            self._flush(batch)

    def _flush(self, batch: _Batch, here: bool = False) -> None:
        if batch.symbols:
            self._start(batch.symbols, here=here)
            batch.symbols, batch.lines = [], 0

    def _start(self, symbols: list[Symbol], is_shared: bool = False, here: bool = False) -> None:
        text = unit_text(symbols) + self._attributes
        machine = machine_for(self._processor, is_quick=not symbols[0].is_hot)
        known, keep = self._look_up(text, machine, is_shared)
        number = len(self._files)
        self._files.append(known)
        if known:
            return
        file = ObjectFile(text, machine)
        if here or self._cores == 1:
            self._files[number] = file.generate().take()
            keep(self._files[number])
            return
        started, most = threads.Generation(file, self._cache), _WAITING_PER_CORE * self._cores
        while self._running and (self._running[0].job.is_done() or len(self._running) >= most):
            self._finish_oldest()
        self._running.append(_Running(started, number, keep))

    def _look_up(self, text: str, machine: Machine, is_shared: bool) -> tuple[bytes, Callable[[bytes], None]]:
        """The code if an earlier program had it, and a function that keeps it for a later one."""
        if (cache := self._cache) and is_shared:
            key = f"{describe(self._processor)}\n{text}"
            return bytes(cache.read(key) or b""), lambda code: cache.write(key, code)
        if cache and len(text) <= _REMEMBERED_CHARACTERS:
            return _REMEMBERED.get((text, machine), b""), lambda code: _remember(text, machine, code)
        return b"", lambda code: None

    def _finish_oldest(self) -> None:
        job, number, keep = self._running.popleft()
        self._files[number] = job.take()
        keep(self._files[number])


def _remember(text: str, machine: Machine, code: bytes) -> None:
    if len(_REMEMBERED) >= _MOST_REMEMBERED:
        _REMEMBERED.clear()
    _REMEMBERED[text, machine] = code
