"""The processors that `arch` can name, and this machine's own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from fusewright.deferring import pattern
from fusewright.errors import Error, suggestion
from fusewright.ir.graph.dtypes import BF16, S8, S16, U8, DType
from fusewright.ir.targets import CpuTarget
from fusewright.options import Options
from fusewright.runtime.cores import usable_cores


class _Family(NamedTuple):
    """Processors with one vector unit, the features that it takes, and the caches to assume."""

    isa: str
    needs: tuple[str, ...]
    vector_bytes: int
    vector_registers: int
    level1_bytes: int
    level2_bytes: int
    names: str

    def target(self, threads: int, extensions: Collection[str]) -> CpuTarget:
        sizes = self.vector_bytes, self.vector_registers, self.level1_bytes, self.level2_bytes
        words: list[tuple[DType, DType]] = []
        if ("avx512vnni" if self.vector_bytes == 64 else "avxvnni") in extensions and "f16c" in self.needs:
            words.append((U8, S8))
        if "dotprod" in extensions:
            words += [(S8, S8), (U8, U8)]
        if self.isa == "x86_64" and self.needs != ("avx",):  # whose integers fill only half a register
            words.append((S16, S16))
        is_arm, is_zen = self.isa == "aarch64", "clzero" in extensions
        if is_zen and "avx512bf16" in extensions:  # its bits and its speed are known only there
            words.append((BF16, BF16))
        converts_f16 = is_arm or "f16c" in self.needs
        return CpuTarget(*sizes, threads, converts_f16, tuple(words), hints_pay=is_zen, orders_zeros=is_arm)


# Only names that LLVM knows may reach it: it ends the process on any other. The widest family of each ISA comes first.
_FAMILIES = (
    _Family(
        "x86_64",
        ("avx512f", "avx512vl", "avx512bw", "avx512dq", "f16c"),
        *(64, 32, 32 << 10, 1 << 20),
        "x86-64-v4 skylake-avx512 cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake"
        " sapphirerapids emeraldrapids graniterapids znver4 znver5",
    ),
    _Family(
        "x86_64",
        ("avx2", "fma", "f16c"),
        *(32, 16, 32 << 10, 256 << 10),
        "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake lunarlake znver1 znver2 znver3",
    ),
    _Family("x86_64", ("avx",), 32, 16, 32 << 10, 256 << 10, "sandybridge ivybridge"),
    _Family("x86_64", (), 16, 16, 32 << 10, 256 << 10, "x86-64 x86-64-v2 core2 nehalem westmere silvermont goldmont"),
    _Family(
        "aarch64",
        (),
        *(16, 32, 64 << 10, 1 << 20),
        "cortex-a53 cortex-a55 cortex-a72 cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"
        " apple-m1 apple-m2 apple-m3 apple-m4",
    ),
)
ARCHS = {name: family for family in _FAMILIES for name in family.names.split()}
_EXTENSIONS = {  # which the names of a family do not all have
    "avx512vnni": "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake sapphirerapids"
    " emeraldrapids graniterapids znver4 znver5",
    "avx512bf16": "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
    "avxvnni": "alderlake raptorlake meteorlake arrowlake lunarlake",
    "clzero": "znver1 znver2 znver3 znver4 znver5",
    "dotprod": "cortex-a55 cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"
    " apple-m1 apple-m2 apple-m3 apple-m4",
}
_TOO_SLOW = "sse4a"  # LLVM clears lanes with its extrq, which can take as long as fifty other instructions
BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}
_TRIPLE = pattern(r"(x86_64|aarch64|arm64)(?:(?:-(?!linux)\w*)?-linux(?:-(gnu|musl))?)?")


@dataclass(frozen=True)
class Processor:
    isa: str
    triple: str
    name: str
    features: str
    target: CpuTarget
    obstacle: str = ""  # why this machine cannot run its code


def find_processor(options: Options) -> Processor:
    threads = options.threads or usable_cores()
    host, features = _host(), _host_features()
    if options.arch is None:
        return replace(host, target=replace(host.target, threads=threads))
    family = _family(options.arch)
    extensions = _extensions(options.arch)
    target = family.target(threads, extensions)
    if family.isa != host.isa:
        return Processor(family.isa, f"{family.isa}-unknown-linux-gnu", options.arch, "", target, f"is {host.isa}")
    if missing := [feature for feature in family.needs if not features.get(feature)]:
        return Processor(host.isa, host.triple, options.arch, "", target, f"lacks {', '.join(missing)}")
    # A close relative of this machine may have a minor extension more, which must not be used here.
    absent = ",".join(f"-{feature}" for feature, present in sorted(features.items()) if not present)
    target = family.target(threads, [name for name in extensions if features.get(name, True)])
    return Processor(host.isa, host.triple, options.arch, absent, target)


def find_deployment(arch: str | None, triple: str | None, threads: int) -> Processor:
    """For code that leaves this machine. Once an arch or a triple is named, what this machine lacks does not matter."""
    host = _host()
    if triple is None and "-linux" not in host.triple:
        raise Error(f"exported code is for Linux, and this machine is {host.triple}; give a triple")
    if arch is None and triple is None:
        return find_processor(Options(threads=threads))
    isa, libc = _read_triple(triple) if triple is not None else (host.isa, "gnu")
    if arch is None or arch == "generic":
        arch, family = BASELINES[isa], next(family for family in reversed(_FAMILIES) if family.isa == isa)
    else:
        family = _family(arch)
    if triple is not None and family.isa != isa:
        raise Error(f"arch {arch!r} is an {family.isa} processor, but the triple {triple!r} is for {isa}")
    is_native = triple is None and family.isa == host.isa
    triple = host.triple if is_native else f"{family.isa}-unknown-linux-{libc}"
    unused = f"-{_TOO_SLOW}" if family.isa == "x86_64" else ""
    target = family.target(threads, _extensions(arch))
    return Processor(family.isa, triple, arch, unused, target, obstacle="may lack what the code is made for")


def _read_triple(triple: str) -> tuple[str, str]:
    """The ISA and the C library."""
    found = _TRIPLE.fullmatch(triple)
    if not found:
        raise Error(f"unsupported triple {triple!r}; it must be Linux on aarch64 or x86_64, such as aarch64-linux-gnu")
    return found[1].replace("arm64", "aarch64"), found[2] or "gnu"


def _extensions(arch: str) -> list[str]:
    return [extension for extension, names in _EXTENSIONS.items() if arch in names.split()]


def _family(arch: str) -> _Family:
    if arch not in ARCHS:
        hint = suggestion(arch, ARCHS) or f"; the known ones are {', '.join(ARCHS)}"
        raise Error(f"unknown arch {arch!r}{hint}")
    return ARCHS[arch]


@functools.cache
def _host_features() -> dict[str, bool]:
    try:
        return {name: has and name != _TOO_SLOW for name, has in llvm.get_host_cpu_features().items()}
    except RuntimeError:  # LLVM cannot list them on every system
        return {}


@functools.cache
def _host() -> Processor:
    triple, features = llvm.get_process_triple(), _host_features()
    isa = triple.split("-")[0].replace("arm64", "aarch64")
    fitting = [family for family in _FAMILIES if family.isa == isa and all(map(features.get, family.needs))]
    if not fitting:
        raise Error(f"the cpu target needs an x86-64 or AArch64 processor, and this one is {isa}")
    family, caches = fitting[0], _cache_sizes()
    listed = ",".join(f"{'+' if present else '-'}{feature}" for feature, present in sorted(features.items()))
    level1, level2 = caches.get(1, family.level1_bytes), caches.get(2, family.level2_bytes)
    target = family.target(1, [name for name in _EXTENSIONS if features.get(name)])
    target = replace(target, level1_bytes=level1, level2_bytes=level2)
    name = llvm.get_host_cpu_name()
    if name == "znver3":  # LLVM would load each lane on its own, which takes a third longer there
        listed += ",+fast-gather"
    return Processor(isa, triple, name, listed, target)


def _cache_sizes() -> dict[int, int]:
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            if (folder / "type").read_text().strip() != "Instruction":
                sizes[int((folder / "level").read_text())] = (
                    int((folder / "size").read_text().strip().rstrip("K")) << 10
                )
    return sizes
