"""Collectives that JAX 0.12 spells as a pair of custom calls, a start and its end. The start does all the work."""

from __future__ import annotations

import json
from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.frontend.stablehlo.attributes import Attributes, Entry, Symbol
from fusewright.frontend.stablehlo.ops.devices import grouping
from fusewright.frontend.stablehlo.scope import Made, Scope
from fusewright.frontend.stablehlo.tree import Operation
from fusewright.ir.graph.tensors import Tensor

_COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
TARGETS = {f"{name}-{part}" for name in _COLLECTIVES for part in ("start", "done")}
_CONFIG = "async_collective_config"
_RENAMED = {"all_gather_dimension": "all_gather_dim", "permutation": "source_target_pairs"}


def read(scope: Scope, call: Operation, target: str, operands: Sequence[Tensor]) -> Made | Sequence[Made]:
    opcode, _, part = target.rpartition("-")
    if len(operands) != 1:
        raise Error(f"needs 1 operand, but has {len(operands)}")
    if part == "done":
        return operands
    op = call.as_op(f"stablehlo.{opcode.replace('-', '_')}", _attributes(call))
    if "reduce" not in opcode:
        return scope.apply(op, operands)
    combiners = call.attributes.listed("called_computations", Symbol, "one function's name")
    if len(combiners) != 1:
        raise call.attributes.wrong("called_computations", "one function's name")
    axes = {"dimensions": (op.attributes.integer("scatter_dimension"),)} if opcode == "reduce-scatter" else {}
    return scope.emit(
        opcode, op, *operands, **grouping(scope, op), **axes, to_apply=scope.program.function(combiners[0])
    )


def _attributes(call: Operation) -> Attributes:
    """Those of the plain op."""
    holder = call.attributes.record("mhlo.frontend_attributes")
    holder.ignore(*holder.entries)
    try:
        values = {_RENAMED.get(name, name): value for name, value in json.loads(holder.string(_CONFIG)).items()}
    except (ValueError, AttributeError, RecursionError):
        raise holder.wrong(_CONFIG, "a JSON object") from None
    place = holder.entries[_CONFIG].place
    if "channel_id" in values:
        values["channel_handle"] = Attributes({"handle": Entry(values.pop("channel_id"), place)})
    return Attributes({name: Entry(value, place) for name, value in values.items()})
