"""The processor's switch for flushing subnormals. Each thread has its own, and gets it back as it was."""

from __future__ import annotations

import functools
from ctypes import c_int64, c_uint32, c_void_p

from fusewright.backends.llvm.builder import External, Function, Value, local, when

# MXCSR's FTZ and DAZ bits, and FPCR's FZ bit.
FLUSH_BITS = {"x86_64": 0x8040, "aarch64": 1 << 24}

set_mode = External("mode.set", c_int64, c_int64)  # takes the flush bits to have, and returns those that there were


@functools.cache
def set_mode_for(isa: str) -> Function:
    def read() -> Value:
        if isa == "aarch64":
            return External("llvm.aarch64.get.fpcr", c_int64)()
        External("llvm.x86.sse.stmxcsr", None, c_void_p)(word := local(c_uint32))
        return word.value

    def write(mode: Value) -> None:
        if isa == "aarch64":
            External("llvm.aarch64.set.fpcr", None, c_int64)(mode)
        else:
            (word := local(c_uint32)).value = mode
            External("llvm.x86.sse.ldmxcsr", None, c_void_p)(word)

    def set_flush_bits(wanted: Value) -> Value:
        mode = read()
        with when((before := mode & FLUSH_BITS[isa]) != wanted):
            write(mode ^ before | wanted)
        return before

    return Function(set_mode.name, set_flush_bits, c_int64, c_int64)
