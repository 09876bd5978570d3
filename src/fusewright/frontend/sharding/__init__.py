"""Programs for a mesh of devices. Their text is over whole arrays, with marks where each `shard_map` starts and ends.

They become plain programs here, so no pass knows of meshes: one for each rank of MPI, which takes and gives shards and
holds collectives; or one for all the devices of a process, which takes and gives whole arrays and holds none.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fusewright.errors import Place
from fusewright.ir.graph.meshes import Mesh

ENTER, LEAVE, CONSTRAIN = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape", "Sharding"
MAP_BODY = "xla.sdy.manual_computation_body"  # how the name starts of the computation between the first two
USE_A_MAP = "put the work on arrays that are cut among the ranks in a jax.shard_map"


class DeclaredMesh(NamedTuple):
    axes: Mesh
    place: Place

    @property
    def size(self) -> int:
        return math.prod(self.axes.values())
