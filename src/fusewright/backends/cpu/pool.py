"""The thread pool's text, for this process's runtime and for exported programs."""

from __future__ import annotations

from pathlib import Path
from string import Template

_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}


def pool_text(isa: str) -> str:
    return Template(Path(__file__).with_name("pool.ll").read_text()).substitute(pause=_PAUSE[isa])
