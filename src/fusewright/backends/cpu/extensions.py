"""Loads native support code, which may call the C interfaces of Python and NumPy as an extension module would."""

from __future__ import annotations

import sys
import threading
from collections.abc import Collection

from fusewright.backends.cpu.machine_code import Library, describe, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.symbols import Symbol, module_text, reachable
from fusewright.options import Options
from fusewright.runtime.cache import Cache


class Extension:
    """These functions and all that they use. Unless the cache has their code, another thread starts to generate it.

    Writing them takes milliseconds. To spare that when they are in the cache, list all the `imports` that have an
    address. Their text must then depend on nothing but our source and Python's build.
    """

    def __init__(
        self,
        exports: Collection[Symbol],
        cache: Cache | None,
        hidden: Collection[Symbol] = (),
        imports: Collection[Symbol] = (),
        is_quick: bool = False,
    ) -> None:
        processor, self._cache, self._names = find_processor(Options()), cache, [each.name for each in exports]
        self._addresses = {each.name: each.address for each in imports or reachable(exports).values() if each.address}
        identity = f"{sys.version} {self._names}" if imports else module_text(exports, hidden)
        self._key = f"{describe(processor)} {is_quick}\n{identity}"
        self._code = bytes((cache and cache.read(self._key)) or b"")
        self.was_cached = bool(self._code)
        if not self.was_cached:
            self._job = module_text(exports, hidden), processor, is_quick
            self._worker = threading.Thread(target=self._generate, name="fusewright-compile")
            self._worker.start()

    def _generate(self) -> None:
        self._code = generate(*self._job)

    def load(self) -> Library:
        """The code is never freed."""
        if not self.was_cached:
            self._worker.join()
            if not self._code:  # a fork has left the thread behind
                self._generate()
            if self._cache:
                self._cache.write(self._key, self._code)
        library = Library(self._code, self._names, self._addresses)
        library.keep_forever()
        return library
