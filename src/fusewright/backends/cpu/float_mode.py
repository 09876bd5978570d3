"""The processor's switch for flushing subnormals. Each thread has its own, and gets it back as it was."""

from __future__ import annotations

_X86 = """
define internal i64 @mode.read() #0 {
  %word = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %narrow = load i32, ptr %word
  %mode = zext i32 %narrow to i64
  ret i64 %mode
}

define internal void @mode.write(i64 %mode) #0 {
  %word = alloca i32
  %narrow = trunc i64 %mode to i32
  store i32 %narrow, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  ret void
}
"""
_AARCH64 = """
define internal i64 @mode.read() #0 {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @mode.write(i64 %mode) #0 {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
"""
_SET = """
define internal i64 @mode.set(i64 %wanted) #0 {{
  %mode = call i64 @mode.read()
  %before = and i64 %mode, {bits}
  %same = icmp eq i64 %before, %wanted
  br i1 %same, label %done, label %change
change:
  %cleared = xor i64 %mode, %before
  %new = or i64 %cleared, %wanted
  call void @mode.write(i64 %new)
  br label %done
done:
  ret i64 %before
}}
"""
# MXCSR's FTZ and DAZ bits, and FPCR's FZ bit.
FLUSH_BITS = {"x86_64": 0x8040, "aarch64": 1 << 24}


def mode_functions(isa: str) -> str:
    """`@mode.set` takes the flush bits to have, and returns those that there were."""
    return (_X86 if isa == "x86_64" else _AARCH64) + _SET.format(bits=FLUSH_BITS[isa])
