"""The generations of GPU that code can be made for."""

from __future__ import annotations

from fusewright.errors import Error, suggestion

BASELINE = "sm_90"

# The oldest that will do, since a driver loads none that is newer than itself. Every driver for CUDA 12 knows 7.8.
PTX_VERSIONS = {
    **dict.fromkeys(("sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90"), 78),
    "sm_100": 86,
    "sm_103": 88,
    "sm_120": 87,
    "sm_121": 88,
}


def ptx_version(arch: str, pointers: int) -> int:
    """8.1, of CUDA 12.1, is the first that lets a kernel take more than 512 pointers."""
    return max(PTX_VERSIONS[arch], 81 if pointers > 512 else 0)


def check_arch(arch: str) -> str:
    if arch not in PTX_VERSIONS:
        hint = suggestion(arch, PTX_VERSIONS) or f"; the architectures are {', '.join(PTX_VERSIONS)}"
        raise Error(f"unknown GPU architecture {arch!r}{hint}")
    return arch


def capability_of(arch: str) -> int:
    return int(arch.removeprefix("sm_"))


def arch_for(capability: int) -> str:
    """The newest that a GPU can run, or the oldest if it is older still. The driver compiles PTX for later ones."""
    fitting = [arch for arch in PTX_VERSIONS if capability_of(arch) <= capability]
    return fitting[-1] if fitting else next(iter(PTX_VERSIONS))
