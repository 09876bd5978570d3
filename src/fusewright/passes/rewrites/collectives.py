"""Collectives as ordinary ops around exchanges, which only move bytes.

An exchange is `all-gather` or `all-to-all` along the first axis of a matrix, `collective-permute`,
`collective-broadcast` or `replica-id`. It has one operand, and names ranks as the replicas of a single partition.
Sums are made by our own kernels, in the order of the group, so MPI's choices change no bit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.devices import rank_groups
from fusewright.ir.graph.dtypes import S32, U32
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.meshes import Groups
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.reducing import combining, fold_rows
from fusewright.ir.graph.tensors import Tensor, constant, tensors
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree, nest
from fusewright.passes.rewrites.rules import rule


@rule("replica-id", "partition-id")
def device_id(graph: Graph, op: Instruction) -> Tree | None:
    replicas, partitions, _ = graph.devices
    if (replicas if op.opcode == "replica-id" else partitions) == 1:
        return graph.full(op.shape, 0)
    rank = _exchange(graph, "replica-id")
    if min(replicas, partitions) == 1:
        return rank.node
    return (rank / partitions if op.opcode == "replica-id" else rank % partitions).node


@rule("all-gather")
def gather_rows(graph: Graph, op: Instruction) -> Tree | None:
    groups, (axis,) = rank_groups(op, graph.devices), op.attrs["dimensions"]
    return _each(graph, op, lambda x: _joined(_gather(graph, x, groups), x, axis))


@rule("all-to-all")
def transpose_rows(graph: Graph, op: Instruction) -> Tree | None:
    groups = rank_groups(op, graph.devices)
    if op.attrs["dimensions"]:
        (axis,) = op.attrs["dimensions"]
        return _each(graph, op, lambda x: _joined(_deal(graph, x, axis, groups), x, axis))
    first, *rest = (x.reshape(1, -1) for x in tensors(graph, op.operands))
    rows = _deal(graph, first.join(0, *rest), 0, groups)
    return tuple(rows.slice(0, n, n + 1).reshape(*x.shape.dims).node for n, x in enumerate(op.operands))


@rule("reduce-scatter")
def reduce_own_row(graph: Graph, op: Instruction) -> Tree | None:
    groups, (axis,) = rank_groups(op, graph.devices), op.attrs["dimensions"]
    return _each(graph, op, lambda x: fold_rows(_deal(graph, x, axis, groups), op.attrs["to_apply"]))


@rule("collective-permute")
def permute_ranks(graph: Graph, op: Instruction) -> Tree | None:
    pairs = rank_groups(op, graph.devices)
    if not pairs:
        return _each(graph, op, lambda x: x.like(0).spread(x.dims))
    if graph.devices.size == 1:
        return _each(graph, op, lambda x: x)
    return _each(graph, op, lambda x: _exchange(graph, op.opcode, x, source_target_pairs=pairs))


@rule("collective-broadcast")
def broadcast_to_ranks(graph: Graph, op: Instruction) -> Tree | None:
    groups = rank_groups(op, graph.devices)
    if graph.devices.size == 1:
        return _each(graph, op, lambda x: x)
    return _each(graph, op, lambda x: _exchange(graph, op.opcode, x, replica_groups=groups))


@rule("all-reduce")
def reduce_among_ranks(graph: Graph, op: Instruction) -> Tree | None:
    """It stays until its neighbours are known, and `expand_all_reduce` then takes over."""
    groups, reducer = rank_groups(op, graph.devices), op.attrs["to_apply"]
    if len(groups) == graph.devices.size:
        return _each(graph, op, lambda x: x)
    return _each(graph, op, lambda x: _exchange(graph, op.opcode, x, replica_groups=groups, to_apply=reducer))


def expand_all_reduce(graph: Graph, op: Instruction) -> Tree | None:
    """All of its operands travel as one."""
    groups, reducer = op.attrs["replica_groups"], op.attrs["to_apply"]
    first, *rest = (x.reshape(-1) for x in tensors(graph, op.operands))
    x = first.join(0, *rest) if rest else first
    count, (size,) = len(groups[0]), x.dims
    # Every processor rounds a plain op alike, so that each rank may apply it for itself.
    is_exact = plain_opcode(reducer) is not None and not x.dtype.is_complex
    if any(len(group) != count for group in groups):
        total = _exchange(
            graph, "collective-broadcast", _reduce_uneven(graph, x, groups, reducer), replica_groups=groups
        )
    elif is_exact and (count - 2) * x.node.shape.byte_size <= cost.ROUND_BYTES:
        total = _one_nan(fold_rows(_gather(graph, x, groups), reducer))
    else:  # each element is reduced on one rank, and so has one value
        own = fold_rows(_deal(graph, x.pad(0, 0, -size % count), 0, groups), reducer)
        total = _gather(graph, own, groups).reshape(-1)
    ends = itertools.pairwise(itertools.accumulate((x.shape.size for x in op.operands), initial=0))
    return nest(op.shape, (total.slice(0, *at).reshape(*x.shape.dims).node for at, x in zip(ends, op.operands)))


def _each(graph: Graph, op: Instruction, expand: Callable[[Tensor], Tensor]) -> Tree:
    pairs = zip(tensors(graph, op.operands), op.shape.leaves())
    return nest(op.shape, (expand(x).reshape(*to.dims).node if to.size else graph.nothing(to) for x, to in pairs))


def _exchange(graph: Graph, opcode: str, *operands: Tensor, **given: Any) -> Tensor:
    """No rule may see it, for they would take its ranks for the program's own numbering."""
    shape, attrs = infer(opcode, [x.node.shape for x in operands], given)
    if not shape.size:
        return Tensor(graph, graph.nothing(shape))
    return Tensor(graph, graph.add(graph.plain(opcode, shape, [x.node for x in operands], **attrs)))


def _gather(graph: Graph, x: Tensor, groups: Groups) -> Tensor:
    """A row for each member of the group, which is that member's whole operand."""
    row = x.reshape(1, -1)
    return _exchange(graph, "all-gather", row, replica_groups=groups, dimensions=(0,)) if groups[0][1:] else row


def _deal(graph: Graph, x: Tensor, axis: int, groups: Groups) -> Tensor:
    """A row for each member of the group, which is this rank's piece of that member's operand."""
    count = len(groups[0])
    rows = x.reshape(math.prod(x.dims[:axis]), count, -1).transpose(1, 0, 2).reshape(count, -1)
    return _exchange(graph, "all-to-all", rows, replica_groups=groups, dimensions=(0,)) if count > 1 else rows


def _joined(rows: Tensor, like: Tensor, axis: int) -> Tensor:
    """The elements in the order that they have when the rows' pieces are joined along an axis."""
    return rows.reshape(rows.dims[0], math.prod(like.dims[:axis]), -1).transpose(1, 0, 2)


def _reduce_uneven(graph: Graph, x: Tensor, groups: Groups, reducer: Computation) -> Tensor:
    """All ranks run the same code, so each gathers from all, and looks up which rows are its group's."""
    count, longest = graph.devices.size, max(map(len, groups))
    members = np.full((count, longest), -1)
    for group in groups:
        members[list(group), : len(group)] = group
    rows, combine = combining(_gather(graph, x, (tuple(range(count)),)), reducer)
    own = constant(graph, S32, members).at(0, _exchange(graph, "replica-id").convert(S32))
    first, *rest = (own.at(0, constant(graph, U32, n)) for n in range(longest))
    total = rows.at(0, first)
    for member in rest:
        total = (member >= 0).select(combine(total, rows.at(0, member)), total)
    return total.convert(x.dtype)


def _one_nan(x: Tensor) -> Tensor:
    """Processors differ in which NaN they give."""
    return x.equal(x).select(x, math.nan) if x.dtype.is_float else x
