"""Loads native support code, which may call the C interfaces of Python and NumPy as an extension module would."""

from __future__ import annotations

import sys
from collections.abc import Collection

from fusewright.backends.cpu.machine_code import Library, describe, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.symbols import Symbol, module_text, reachable
from fusewright.options import Options
from fusewright.runtime.cache import Cache


def load_native(
    exports: Collection[Symbol], cache: Cache | None, hidden: Collection[Symbol] = (), imports: Collection[Symbol] = ()
) -> Library:
    """These functions and all that they use. The code is never freed.

    Writing them takes milliseconds. To spare that when they are in the cache, list all the `imports` that have an
    address. Their text must then depend on nothing but our source and Python's build.
    """
    processor = find_processor(Options())
    identity = f"{sys.version} {[symbol.name for symbol in exports]}" if imports else module_text(exports, hidden)
    key = f"{describe(processor)}\n{identity}"
    if not (code := bytes((cache and cache.read(key)) or b"")):
        code = generate(module_text(exports, hidden), processor)
        if cache:
            cache.write(key, code)
    addresses = {symbol.name: symbol.address for symbol in imports or reachable(exports).values() if symbol.address}
    library = Library(code, [symbol.name for symbol in exports], addresses)
    library.keep_forever()
    return library
