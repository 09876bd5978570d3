"""Loads native support code, which may call the C interfaces of Python and NumPy as an extension module would."""

from __future__ import annotations

from collections.abc import Collection

from fusewright.backends.cpu.machine_code import Library, describe, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.symbols import Symbol, module_text, reachable
from fusewright.options import Options
from fusewright.runtime.cache import Cache


def load_native(exports: Collection[Symbol], cache: Cache | None, hidden: Collection[Symbol] = ()) -> Library:
    """These functions and all that they use. The code is never freed."""
    processor, text = find_processor(Options()), module_text(exports, hidden)
    key = f"{describe(processor)}\n{text}"
    if not (code := bytes((cache and cache.read(key)) or b"")):
        code = generate([text], processor)
        if cache:
            cache.write(key, code)
    imports = {name: symbol.address for name, symbol in reachable(exports).items() if symbol.address}
    library = Library(code, [symbol.name for symbol in exports], imports)
    library.keep_forever()
    return library
