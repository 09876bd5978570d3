"""Products and reductions that would do the same work again all along a broadcast, as the gradient of a sum does."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from fusewright.ir.graph.combiners import neutral, plain_opcode
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import tensors
from fusewright.passes.rewrites import windowing
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule

_IGNORE_REPEATS = ("minimum", "maximum", "and", "or")


def _repeating_axes(x: Instruction) -> set[int]:
    if x.opcode != "broadcast":
        return set()
    return {axis for axis, size in enumerate(x.shape.dims) if size > 1 and axis not in x.attrs["dimensions"]}


def _once_along(dims: tuple[int, ...], axes: Collection[int]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(dims)]


def _without_repeats(graph: Graph, x: Instruction, axes: Collection[int]) -> Instruction:
    return graph.broadcast(x.operands[0], _once_along(x.shape.dims, axes), x.attrs["dimensions"]) if axes else x


def _repeated(graph: Graph, once: Instruction, dims: tuple[int, ...]) -> Instruction:
    kept = [axis for axis, size in enumerate(once.shape.dims) if size == dims[axis]]
    return graph.broadcast(graph.reshape(once, (dims[axis] for axis in kept)), dims, kept)


@rule("dot", optional=True)
def multiply_equal_rows_once(graph: Graph, dot: Instruction) -> Tree | None:
    if not any(repeating := [_repeating_axes(x) for x in dot.operands]):
        return None
    places = windowing.dot_axes(dot)
    varying = {place for own, axes in zip(places, repeating) for axis, place in own.items() if axis not in axes}
    if not (equal := {place for own in places for place in own.values()} - varying):
        return None
    dropped = ({axis for axis, place in own.items() if place in equal} for own in places)
    operands = (_without_repeats(graph, x, axes) for x, axes in zip(dot.operands, dropped))
    once = graph.op("dot", *operands, shape=Shape(dot.shape.dtype, _once_along(dot.shape.dims, equal)), **dot.attrs)
    return _repeated(graph, once, dot.shape.dims)


@rule("reduce", optional=True)
def reduce_equal_rows_once(graph: Graph, reduce: Instruction) -> Tree | None:
    x = reduce.operands[0]
    if reduce.shape.is_tuple or not (axes := _repeating_axes(x).difference(reduce.attrs["dimensions"])):
        return None
    once = graph.op("reduce", _without_repeats(graph, x, axes), reduce.operands[1], **reduce.attrs)
    return _repeated(graph, once, reduce.shape.dims)


@rule("reduce", optional=True)
def reduce_equal_terms_once(graph: Graph, reduce: Instruction) -> Tree | None:
    """A narrow float's sum comes here again as one of f32."""
    x, dtype = reduce.operands[0], reduce.operands[0].shape.dtype
    if not (axes := _repeating_axes(x).intersection(reduce.attrs["dimensions"])):
        return None
    opcode, count = plain_opcode(reduce.attrs["to_apply"]), math.prod(x.shape.dims[axis] for axis in axes)
    is_sum = opcode == "add" and (dtype.is_integer or (dtype.is_float and dtype.bits >= 32))
    if not (is_sum or opcode in _IGNORE_REPEATS):
        return None
    once, init = tensors(graph, [_without_repeats(graph, x, axes), reduce.operands[1]])
    if not is_sum:
        return once.apply("reduce", init, **reduce.attrs).node
    total = once.reduce("add", neutral("add", dtype), *reduce.attrs["dimensions"])
    return (total * np.array(count).astype(dtype.numpy) + init).node  # an integer wraps
