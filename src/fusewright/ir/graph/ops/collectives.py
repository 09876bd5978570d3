"""Shape rules of the ops that exchange values between devices. `devices.py` checks them against their number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.dtypes import U32
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.meshes import Groups
from fusewright.ir.graph.ops.checks import Axes, check_call, check_one_axis, check_same_type, one_or_tuple
from fusewright.ir.graph.ops.table import AXES, COMPUTATION, FLAG, OPTIONAL_AXES, Attr, op, optional
from fusewright.ir.graph.ops.traits import (
    COLLECTIVES,
    EFFECTFUL,
    EXCHANGES,
    STEPS,
)
from fusewright.ir.graph.shapes import Shape

_COLLECTIVE = (COLLECTIVES, EFFECTFUL)  # its effect is on the other devices, which wait for it
_EXCHANGE = (EXCHANGES, STEPS)
_CHANNEL = optional(codecs.INTEGER)
_GROUPED: dict[str, Any] = {
    "channel_id": _CHANNEL,
    "replica_groups": optional(codecs.GROUPS, ()),
    "constrain_layout": FLAG,
}
_GLOBAL: dict[str, Any] = {**_GROUPED, "use_global_device_ids": FLAG}


@op("partition-id")
@op("replica-id", *_EXCHANGE)
def device_id_shape() -> Shape:
    return Shape(U32)


@op("all-reduce", *_COLLECTIVE, **_GLOBAL, to_apply=COMPUTATION)
def all_reduce_shape(first: Shape, *rest: Shape, to_apply: Computation, **attrs: Any) -> Shape:
    _check_groups(attrs["replica_groups"])
    _check_reducer(to_apply, first, rest)
    return one_or_tuple((first, *rest))


@op("reduce-scatter", *_COLLECTIVE, **_GLOBAL, dimensions=AXES, to_apply=COMPUTATION)
def reduce_scatter_shape(
    first: Shape, *rest: Shape, dimensions: Axes, to_apply: Computation, declared: Shape | None = None, **attrs: Any
) -> Shape:
    _check_reducer(to_apply, first, rest)
    count = _group_size(attrs, spans_partitions=True) or _ratio(first, declared and next(declared.leaves(), None))
    return one_or_tuple([_resized(x, dimensions, _piece(x, dimensions, count)) for x in (first, *rest)])


@op("all-gather", *_COLLECTIVE, *_EXCHANGE, **_GLOBAL, dimensions=AXES)
def all_gather_shape(
    first: Shape, *rest: Shape, dimensions: Axes, declared: Shape | None = None, **attrs: Any
) -> Shape:
    count = _group_size(attrs, spans_partitions=True) or _ratio(declared and next(declared.leaves(), None), first)
    sizes = [x.dims[check_one_axis(dimensions, x)] * count for x in (first, *rest)]
    return one_or_tuple([_resized(x, dimensions, size) for x, size in zip((first, *rest), sizes)])


@op("all-to-all", *_COLLECTIVE, *_EXCHANGE, **_GROUPED, dimensions=OPTIONAL_AXES)
def all_to_all_shape(first: Shape, *rest: Shape, dimensions: Axes, **attrs: Any) -> Shape:
    """With no axis to split, there is an operand for each device, and a tuple of as many results."""
    count = _group_size(attrs, spans_partitions=False)
    if dimensions:
        if rest:
            raise Error(f"with an axis to split takes 1 operand, but has {len(rest) + 1}")
        _piece(first, dimensions, count or 1)
        return first
    if count not in (None, len(rest) + 1):
        raise Error(f"with no axis to split takes an operand for each of {count} devices, but has {len(rest) + 1}")
    for x in rest:
        if not x.matches(first):
            raise Error(f"needs operands of one shape, but got {first} and {x}")
    return Shape.tuple_of((first, *rest))


@op("collective-broadcast", *_COLLECTIVE, *_EXCHANGE, **_GROUPED)
def collective_broadcast_shape(first: Shape, *rest: Shape, **attrs: Any) -> Shape:
    _check_groups(attrs["replica_groups"])
    return one_or_tuple((first, *rest))


@op("collective-permute", *_COLLECTIVE, *_EXCHANGE, channel_id=_CHANNEL, source_target_pairs=Attr(codecs.GROUPS, ()))
def collective_permute_shape(first: Shape, *rest: Shape, channel_id: int | None, source_target_pairs: Groups) -> Shape:
    if any(len(pair) != 2 for pair in source_target_pairs):
        raise Error(f"needs pairs, but has source_target_pairs={codecs.GROUPS.write(source_target_pairs)}")
    for role, ids in zip(("the sources", "the targets"), zip(*source_target_pairs)):
        _check_ids(ids, f"{role} of source_target_pairs", source_target_pairs)
    return one_or_tuple((first, *rest))


def _check_ids(ids: Sequence[int], role: str, groups: Groups) -> None:
    if len(set(ids)) != len(ids) or min(ids, default=0) < 0:
        raise Error(f"needs {role} to be different devices, counted from 0, but has {codecs.GROUPS.write(groups)}")


def _check_groups(groups: Groups) -> None:
    _check_ids([each for group in groups for each in group], "the members of replica_groups", groups)
    if not all(groups):
        raise Error(f"has an empty group in replica_groups={codecs.GROUPS.write(groups)}")


def _check_reducer(reducer: Computation, first: Shape, rest: Sequence[Shape]) -> None:
    for x in rest:
        check_same_type(first, x)
    check_call(reducer, [Shape(first.dtype)] * 2, Shape(first.dtype))


def _group_size(attrs: dict[str, Any], spans_partitions: bool) -> int | None:
    """None if it depends on the number of devices."""
    groups: Groups = attrs["replica_groups"]
    _check_groups(groups)
    if len({len(group) for group in groups}) > 1:
        raise Error(f"needs groups of one size, but has replica_groups={codecs.GROUPS.write(groups)}")
    if not groups or (spans_partitions and attrs["channel_id"] and not attrs["use_global_device_ids"]):
        return None
    return len(groups[0])


def _ratio(whole: Shape | None, part: Shape | None) -> int:
    if whole is None or part is None:
        return 1
    return max([1, *(large // small for large, small in zip(whole.dims, part.dims) if small)])


def _piece(x: Shape, dimensions: Axes, count: int) -> int:
    axis = check_one_axis(dimensions, x)
    if x.dims[axis] % count:
        raise Error(f"cannot split axis {axis} of {x.logical()} evenly among {count} devices")
    return x.dims[axis] // count


def _resized(x: Shape, dimensions: Axes, size: int) -> Shape:
    return Shape(x.dtype, (size if (axis,) == dimensions else old for axis, old in enumerate(x.dims)))
