"""LLVM's work on other cores. Its threads are native, since each time that one took the GIL it would stall Python."""

from fusewright.deferring import defer

defer(__name__, "promises threads")
