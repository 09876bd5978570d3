"""Shape rules of the ops that exchange values between devices, of which there is one."""

from __future__ import annotations

from typing import Any

from fusewright.errors import Error
from fusewright.hlo import codecs
from fusewright.hlo.dtypes import U32
from fusewright.hlo.graph import Computation
from fusewright.hlo.ops.checks import Axes, check_combiner, check_one_axis, one_or_tuple
from fusewright.hlo.ops.table import AXES, COMPUTATION, FLAG, OPTIONAL_AXES, Attr, op, optional
from fusewright.hlo.shapes import Shape

Groups = tuple[tuple[int, ...], ...]

_CHANNEL = optional(codecs.INTEGER)
_GROUPED: dict[str, Any] = {
    "channel_id": _CHANNEL,
    "replica_groups": optional(codecs.GROUPS, ()),
    "constrain_layout": FLAG,
}
_GLOBAL: dict[str, Any] = {**_GROUPED, "use_global_device_ids": FLAG}


def _check_one_device(name: str, groups: Groups, alone: Groups) -> None:
    if any(device > 0 for group in groups for device in group):
        raise Error(f"has {name}={codecs.GROUPS.write(groups)}, but programs for several devices are not supported")
    if groups not in ((), alone):
        raise Error(f"needs {name} to be {{}} or {codecs.GROUPS.write(alone)}, but has {codecs.GROUPS.write(groups)}")


def _unchanged(operands: tuple[Shape, ...], attrs: dict[str, Any]) -> Shape:
    _check_one_device("replica_groups", attrs["replica_groups"], ((0,),))
    for x in operands if "dimensions" in attrs else ():
        check_one_axis(attrs["dimensions"], x)
    return one_or_tuple(operands)


@op("partition-id replica-id")
def device_id_shape() -> Shape:
    return Shape(U32)


@op("all-reduce", **_GLOBAL, to_apply=COMPUTATION)
@op("reduce-scatter", **_GLOBAL, dimensions=AXES, to_apply=COMPUTATION)
def reduction_shape(first: Shape, *rest: Shape, to_apply: Computation, **attrs: Any) -> Shape:
    check_combiner(to_apply, [first])
    return _unchanged((first, *rest), attrs)


@op("all-gather", **_GLOBAL, dimensions=AXES)
@op("collective-broadcast", **_GROUPED)
def gathering_shape(first: Shape, *rest: Shape, **attrs: Any) -> Shape:
    return _unchanged((first, *rest), attrs)


@op("all-to-all", **_GROUPED, dimensions=OPTIONAL_AXES)
def all_to_all_shape(x: Shape, *, dimensions: Axes, **attrs: Any) -> Shape:
    """With no axis to split, there is an operand for each device, and a tuple of as many results."""
    if dimensions:
        return _unchanged((x,), {**attrs, "dimensions": dimensions})
    return Shape.tuple_of([_unchanged((x,), attrs)])


@op("collective-permute", channel_id=_CHANNEL, source_target_pairs=Attr(codecs.GROUPS, ()))
def collective_permute_shape(first: Shape, *rest: Shape, channel_id: int | None, source_target_pairs: Groups) -> Shape:
    _check_one_device("source_target_pairs", source_target_pairs, ((0, 0),))
    return one_or_tuple((first, *rest))
