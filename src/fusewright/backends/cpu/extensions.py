"""Loads native support code, which may call the C interfaces of Python and NumPy as an extension module would."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from types import ModuleType

from fusewright.backends.cpu.machine_code import Library, describe, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.backends.llvm.symbols import Symbol, module_text, reachable
from fusewright.options import Options
from fusewright.runtime.cache import Cache


class Extension:
    """These functions and all that they use.

    Writing the functions takes milliseconds. To spare that when they are in the cache, list all the `imports` that have
    an address. Their text must then depend on nothing but our source and Python's build.
    """

    _last_worker: threading.Thread | None = None

    def __init__(
        self,
        exports: Collection[Symbol],
        cache: Cache | None,
        hidden: Collection[Symbol] = (),
        imports: Collection[Symbol] = (),
        is_quick: bool = False,
    ) -> None:
        self._processor, self._cache, self._names = find_processor(Options()), cache, [each.name for each in exports]
        self._addresses = {each.name: each.address for each in imports or reachable(exports).values() if each.address}
        identity = f"{sys.version} {self._names}" if imports else module_text(exports, hidden)
        self._key = f"{describe(self._processor)}\n{identity}"
        self._code = bytes((cache and cache.read(self._key)) or b"")
        self.was_cached = bool(self._code)
        self._text, self._is_quick = "" if self.was_cached else module_text(exports, hidden), is_quick
        self._worker: threading.Thread | None = None
        self._library: Library | None = None

    def start(self) -> Extension:
        """Unless the cache has the code, another thread generates it."""
        if not self.was_cached:
            worker = threading.Thread(target=self._link, args=[Extension._last_worker], name="fusewright-compile")
            with suppress(RuntimeError):  # Python is shutting down, so `load` does the work
                worker.start()
                self._worker = Extension._last_worker = worker
        return self

    def is_ready(self) -> bool:
        """Would `load` have nothing to wait for?"""
        return not (self._worker and self._worker.is_alive())

    def _link(self, after: threading.Thread | None = None) -> Library:
        """Workers take turns, so that the thread that is importing the compiler keeps its core."""
        if after:
            after.join()
        if not self.was_cached:
            self._code = generate(self._text, self._processor, self._is_quick)
        library = Library(self._code, self._names, self._addresses)
        library.keep_forever()
        self._library = library
        return library

    def load(self) -> Library:
        """The code is never freed."""
        if self._worker:
            self._worker.join()
        library = self._library or self._link()  # a fork may have left the worker behind
        if self._cache and not self.was_cached:
            self._cache.write(self._key, self._code)
        return library


def started_once(make: Callable[[Cache | None], Extension]) -> Callable[[Cache | None], Extension]:
    """A decorator. The first call lets another core start on the code, before anything would wait for it."""
    made: list[Extension] = []

    def prepare(cache: Cache | None) -> Extension:
        with COMPILING:
            if not made:
                made.append(make(cache).start())
            return made[0]

    return prepare


def symbols_in(*modules: ModuleType) -> list[Symbol]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, Symbol)]
