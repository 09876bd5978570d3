"""What the compiler hands the driver."""

from __future__ import annotations

from typing import NamedTuple


class Shader(NamedTuple):
    name: str
    spirv: bytes
    needs_full_subgroups: bool  # its workgroup is then a multiple of the device's `subgroupSize`, as Vulkan demands
