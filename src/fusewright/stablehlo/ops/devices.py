"""Collectives and sharding marks on one device, and the queues to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.errors import Error
from fusewright.hlo.dtypes import TOKEN
from fusewright.hlo.shapes import Shape
from fusewright.hlo.tensors import Tensor
from fusewright.stablehlo.ops.reductions import promoted
from fusewright.stablehlo.scope import Made, Scope, rule
from fusewright.stablehlo.tree import Operation


def _grouping(op: Operation, name: str = "replica_groups") -> dict[str, Any]:
    op.attributes.ignore("use_global_device_ids")  # there is one device, however it is numbered
    channel = op.attributes.record("channel_handle", None)
    if channel is not None:
        channel.ignore("type")
    groups = tuple(tuple(device for device in row if device != -1) for row in op.attributes.rows(name))  # -1 pads a row
    return {"channel_id": channel and channel.integer("handle", 0), name: tuple(filter(None, groups))}


@rule("partition_id replica_id", 0)
def device_id(scope: Scope, op: Operation) -> Made:
    return scope.emit(op.opcode, op)


@rule("all_reduce", regions=1, results=None)
def all_reduce(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    grouping, combiner = _grouping(op), scope.closed(op.regions[0])
    return [x.apply("all-reduce", **grouping, to_apply=combiner) for x in promoted(operands, op.regions[0])]


@rule("cross-replica-sum", 1)
def cross_replica_sum(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.apply("all-reduce", **_grouping(op), to_apply=x.combiner("add"))


@rule("reduce_scatter", 1, regions=1)
def reduce_scatter(scope: Scope, op: Operation, x: Tensor) -> Made:
    axes, (region,) = (op.attributes.integer("scatter_dimension"),), op.regions
    return promoted([x], region)[0].apply(
        "reduce-scatter", **_grouping(op), dimensions=axes, to_apply=scope.closed(region)
    )


@rule("all_gather", results=None)
def all_gather(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    axes = (op.attributes.integer("all_gather_dim"),)
    return [x.apply("all-gather", **_grouping(op), dimensions=axes) for x in operands]


@rule("all_to_all", results=None)
def all_to_all(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    if (count := op.attributes.integer("split_count")) != 1:
        raise Error(f"has split_count = {count}, but programs for several devices are not supported")
    op.attributes.ignore("concat_dimension")  # one piece is joined to nothing
    axes = (op.attributes.integer("split_dimension"),)
    return [x.apply("all-to-all", **_grouping(op), dimensions=axes) for x in operands]


@rule("collective_broadcast", 1)
def collective_broadcast(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.apply("collective-broadcast", **_grouping(op))


@rule("collective_permute", 1)
def collective_permute(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.apply("collective-permute", **_grouping(op, "source_target_pairs"))


@rule("sdy.sharding_constraint sdy.reshard sdy.propagation_barrier", 1)
@rule("sdy.sharding_group", 1, results=0)
def sharding_mark(scope: Scope, op: Operation, x: Tensor) -> Sequence[Made]:
    op.attributes.ignore("sharding", "allowed_direction", "group_id")
    return [x] * len(op.results)


@rule("sdy.manual_computation sdy.named_computation", regions=1, results=None)
def sharded_region(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    op.attributes.ignore("name", "in_shardings", "out_shardings", "manual_axes")
    return scope.run(op.regions[0], [x.node for x in operands])


@rule("async_start", regions=1)
def async_start(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    results = scope.run(op.regions[0], [x.node for x in operands])
    return results[0] if len(results) == 1 else scope.add("tuple", *results)


@rule("async_done", 1, results=None)
def async_done(scope: Scope, op: Operation, future: Tensor) -> Made:
    return future.node


@rule("infeed", 1, results=None)
def infeed(scope: Scope, op: Operation, token: Tensor) -> Sequence[Made]:
    op.attributes.ignore("layout")
    shape = Shape.tuple_of((Shape.tuple_of(result.shape for result in op.results[:-1]), Shape(TOKEN)))
    config = op.attributes.string("infeed_config", "")
    data, after = scope.elements(scope.add("infeed", token.node, shape=shape, infeed_config=config))
    return [*scope.elements(data), after]


@rule("outfeed")
def outfeed(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    data, token = scope.add("tuple", *(x.node for x in operands[:-1])), [x.node for x in operands[-1:]]
    config = op.attributes.string("outfeed_config", "")
    return scope.add("outfeed", data, *token, outfeed_shape=data.shape, outfeed_config=config)
