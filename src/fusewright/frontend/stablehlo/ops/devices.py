"""Collectives, sharding marks, and the queues to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.errors import Error
from fusewright.frontend.sharding import CONSTRAIN, ENTER, LEAVE, MAP_BODY
from fusewright.frontend.stablehlo.attributes import Attributes
from fusewright.frontend.stablehlo.ops.operands import check_tensors
from fusewright.frontend.stablehlo.ops.reductions import promoted
from fusewright.frontend.stablehlo.scope import Made, Scope, rule
from fusewright.frontend.stablehlo.tree import Operation
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.ir.graph.meshes import Groups, Part, groups_along
from fusewright.ir.graph.ops.checks import check_axes
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor


def grouping(scope: Scope, op: Operation, name: str = "replica_groups") -> dict[str, Any]:
    channel = op.attributes.record("channel_handle", None)
    if channel is not None:
        channel.ignore("type")
    attrs = {"channel_id": (channel and max(0, channel.integer("handle", 0))) or None, name: _groups(scope, op, name)}
    if op.opcode in ("all-reduce", "all-gather", "reduce-scatter"):
        attrs["use_global_device_ids"] = op.attributes.flag("use_global_device_ids")
    return attrs


def _groups(scope: Scope, op: Operation, name: str) -> Groups:
    entry = op.attributes.entries.get(name)
    if not (entry and isinstance(entry.value, Attributes)):
        rows = (tuple(device for device in row if device != -1) for row in op.attributes.rows(name))  # -1 pads a row
        return tuple(filter(None, rows))
    record = op.attributes.record(name)
    mesh = record.symbol("mesh")
    if mesh.name not in scope.program.meshes:
        raise Error(f"names the mesh '@{mesh.name}', which is not defined", mesh.place)
    parts = []
    for axis in record.listed("axes", Attributes, "a list of the mesh's axes"):
        within = axis.record("sub_axis_info", None)
        span = (within.integer("pre_size"), within.integer("size")) if within else ()
        parts.append(Part(axis.string("name"), *span))
    return groups_along(scope.program.meshes[mesh.name].axes, parts)


@rule("partition_id replica_id", 0)
def device_id(scope: Scope, op: Operation) -> Made:
    return scope.emit(op.opcode, op)


@rule("all_reduce", regions=1, results=None)
def all_reduce(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    groups, combiner = grouping(scope, op), scope.closed(op.regions[0])
    return [x.apply("all-reduce", **groups, to_apply=combiner) for x in promoted(operands, op.regions[0])]


@rule("cross-replica-sum", 1)
def cross_replica_sum(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.apply("all-reduce", **grouping(scope, op), to_apply=x.combiner("add"))


@rule("reduce_scatter", 1, regions=1)
def reduce_scatter(scope: Scope, op: Operation, x: Tensor) -> Made:
    axes, (region,) = (op.attributes.integer("scatter_dimension"),), op.regions
    attrs = {**grouping(scope, op), "dimensions": axes, "to_apply": scope.closed(region)}
    return scope.emit("reduce-scatter", op, *promoted([x], region), **attrs)


@rule("all_gather", results=None)
def all_gather(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    axes = (op.attributes.integer("all_gather_dim"),)
    return scope.emit("all-gather", op, *operands, **grouping(scope, op), dimensions=axes)


@rule("all_to_all", results=None)
def all_to_all(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    """HLO's joins the pieces along the axis that it split, so they are moved afterwards."""
    count, split, join = map(op.attributes.integer, ("split_count", "split_dimension", "concat_dimension"))
    groups = grouping(scope, op)
    if count < 1 or any(len(group) != count for group in groups["replica_groups"]):
        raise Error(f"has split_count = {count}, which must be the size of each of its groups")
    check_tensors(*operands)
    results = []
    for x in operands:
        check_axes("concat_dimension", (join,), x.node.shape)
        dealt, dims = x.apply("all-to-all", **groups, dimensions=(split,)), list(x.dims)
        if dims[split] % count:
            raise Error(f"cannot split axis {split} of {x.node.shape} into {count} pieces")
        dims[split] //= count
        pieces = dealt.reshape(*dims[:split], count, *dims[split:]).move(split, join)
        dims[join] *= count
        results.append(pieces.reshape(*dims))
    return results


@rule("collective_broadcast", 1)
def collective_broadcast(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.apply("collective-broadcast", **grouping(scope, op))


@rule("collective_permute", 1)
def collective_permute(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.apply("collective-permute", **grouping(scope, op, "source_target_pairs"))


@rule("sdy.sharding_constraint sdy.reshard", 1)
def sharding_constraint(scope: Scope, op: Operation, x: Tensor) -> Made:
    sharding = op.attributes.spelling("sharding")
    return scope.mark(CONSTRAIN, [x.node], x.node.shape, sharding) if scope.program.is_sharded else x


@rule("sdy.propagation_barrier", 1)
@rule("sdy.sharding_group", 1, results=0)
def sharding_hint(scope: Scope, op: Operation, x: Tensor) -> Sequence[Made]:
    op.attributes.ignore("allowed_direction", "group_id")
    return [x] * len(op.results)


@rule("sdy.manual_computation sdy.named_computation", regions=1, results=None)
def sharded_region(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    op.attributes.ignore("name")
    ins, outs, axes = map(op.attributes.spelling, ("in_shardings", "out_shardings", "manual_axes"))
    nodes, (region,) = [x.node for x in operands], op.regions
    if op.name == "sdy.named_computation" or not scope.program.is_sharded:
        return scope.run(region, nodes)
    axes = f"manual_axes{axes[axes.find('{') :]}"
    shards = scope.mark(ENTER, nodes, Shape.tuple_of(x.shape for x in region.parameters), f"{ins} {axes}")
    body = scope.closed(region)
    body.name = f"{MAP_BODY}.{scope.program.count}"
    called = scope.add("call", *scope.elements(shards), to_apply=body)
    results = [called] if len(op.results) == 1 else scope.elements(called)
    return scope.elements(scope.mark(LEAVE, results, Shape.tuple_of(x.shape for x in op.results), f"{outs} {axes}"))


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
