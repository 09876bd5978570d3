"""How a mark says that its arrays are cut. That is in its `frontend_attributes`, in Shardy's spelling."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from fusewright.errors import Error, suggestion
from fusewright.frontend.sharding import DeclaredMesh
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.meshes import AXIS_NAME, Groups, Part, groups_along, read_mesh
from fusewright.ir.graph.shapes import Shape

_AXES = rf"\{{((?:{AXIS_NAME}|[^}}\"'])*+)\}}"
_SHARDING = re.compile(
    rf"<\s*(?:@([\w$.\-]++)|mesh<([^>]*+)>)\s*,\s*\[((?:{AXIS_NAME}|[^\]\"'])*+)\]((?:{AXIS_NAME}|[^>\"'])*+)>"
)
_UNREDUCED = re.compile(rf"unreduced\s*=\s*(\w*)\s*{_AXES}")
_MANUAL_AXES = re.compile(rf"manual_axes\s*=?\s*{_AXES}")
_PART = re.compile(rf"({AXIS_NAME})(?::\(([0-9]{{1,9}})\)([0-9]{{1,9}}))?")
_REDUCTIONS = {"": "add", "sum": "add", "max": "maximum", "min": "minimum"}


class Pieces(NamedTuple):
    counts: tuple[int, ...]  # along each axis of the array
    groups: Groups  # each has a device for every piece, in row-major order

    def shard_of(self, whole: Shape) -> Shape:
        return Shape(whole.dtype, (size // count for size, count in zip(whole.dims, self.counts)))

    def divide(self, whole: Shape) -> bool:
        return len(self.counts) == whole.rank and not any(size % count for size, count in zip(whole.dims, self.counts))


class Sharding(NamedTuple):
    pieces: Pieces | None  # None if each device has all of the array
    is_open: bool  # to being cut further
    unreduced: Groups  # the devices whose values have yet to be combined
    reduction: str


def shardings_of(mark: Instruction, meshes: Mapping[str, DeclaredMesh], devices: int) -> list[Sharding]:
    """At the edge of a map, only the axes that it makes manual count."""
    text = str((mark.annotations or {}).get("frontend_attributes", "")).replace('\\"', '"')
    manual = _MANUAL_AXES.search(text)
    shardings = []
    for name, spelt_mesh, dims, rest in _SHARDING.findall(text):
        if name and name not in meshes:
            raise Error(f"the mesh '@{name}' is not defined{suggestion(name, meshes)}")
        mesh = meshes[name].axes if name else read_mesh(spelt_mesh)
        counted = {part.axis for part in _parts(manual[1])} if manual else mesh.keys()
        cuts = [[part for part in _parts(axes) if part.axis in counted] for axes in re.findall(_AXES, dims)]
        groups = groups_along(mesh, [part for cut in cuts for part in cut])
        counts = tuple(math.prod(part.size or mesh[part.axis] for part in cut) for cut in cuts)
        reduction, axes = found.groups() if (found := _UNREDUCED.search(rest)) else ("", "")
        unreduced = groups_along(mesh, [part for part in _parts(axes) if part.axis in counted])
        if reduction not in _REDUCTIONS:
            raise Error(f"the reduction '{reduction}' of an unreduced array is not supported")
        is_cut, is_unreduced = len(groups[0]) > 1, len(unreduced[0]) > 1
        if (is_cut or is_unreduced) and (size := math.prod(mesh.values())) != devices:
            raise Error(f"this mesh has {size} devices, but the program has {devices}")
        pieces = Pieces(counts, groups) if is_cut else None
        shardings.append(Sharding(pieces, "?" in dims, unreduced * is_unreduced, _REDUCTIONS[reduction]))
    return shardings


def _parts(text: str) -> list[Part]:
    return [Part(name[1:-1], *map(int, filter(None, span))) for name, *span in _PART.findall(text)]
