"""Reduces the values of several devices in one fixed order, wherever they are."""

from __future__ import annotations

import functools
from collections.abc import Callable

from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.dtypes import F32
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.tensors import Tensor

_ADDED_IN_TURN = 8  # more rows than this are first added in pairs


def combining(rows: Tensor, reducer: Computation) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
    """The rows in the type that they are reduced in, and how. Narrow floats are widened, so that they round once."""
    opcode = plain_opcode(reducer)
    if opcode in ("add", "multiply") and rows.dtype.is_float and rows.dtype.bits < 32 and rows.dims[0] > 1:
        return rows.convert(F32), lambda x, y: x.op(opcode, y)
    return rows, lambda x, y: x.apply("map", y, to_apply=reducer)


def fold_rows(rows: Tensor, reducer: Computation) -> Tensor:
    """Reduce the rows in their order. A reducer need have no identity, so this cannot be a `reduce`."""
    wide, combine = combining(rows, reducer)
    parts = [wide.slice(0, n, n + 1).reshape(-1) for n in range(rows.dims[0])]
    while len(parts) > _ADDED_IN_TURN:
        parts = [*map(combine, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
    return functools.reduce(combine, parts).convert(rows.dtype)
